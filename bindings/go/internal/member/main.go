// The Go node of the mixed cluster, with an embedded transport. test_mixed.py has the protocol.
package main

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"closedts"
)

func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

func main() {
	node := must(closedts.NewNode(closedts.Options{ID: 2, MaxClockOffset: 500 * time.Millisecond}))
	must(0, node.Embed(os.Args[1]))
	keeper, state := must(closedts.NewKeeper[int](node, closedts.Leases{})), closedts.NewState(7)
	replica := must(node.Open(&state, closedts.Settings{Policy: "regional"}))
	answer := func(verb, argument string) (any, error) {
		number, _ := strconv.ParseUint(argument, 10, 64)
		switch verb {
		case "leader":
			return 0, keeper.SetLeader(replica, closedts.NodeID(number))
		case "write":
			w, err := replica.Write(node.Now())
			if err != nil {
				return nil, err
			}
			return w.Timestamp(), keeper.Propose(&w, 0)
		case "duty":
			if duty, found := keeper.TryNext(); found && duty.Kind == closedts.DutyPropose {
				return hex.EncodeToString(must(duty.Command.MarshalBinary())), nil
			}
			return "", nil
		case "apply":
			var command closedts.Command
			must(0, command.UnmarshalBinary(must(hex.DecodeString(argument))))
			_, _ = state.Apply(&command) // Every replica rejects the same ones.
			return fmt.Sprintf("%x,%x", must(command.MarshalBinary()), must(state.MarshalBinary())), replica.Applied(&state)
		case "check":
			return replica.Check(closedts.At(closedts.Timestamp(number)))
		default:
			request := must(node.RequestPresent(7))
			defer request.Close()
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			return request.Ready(ctx)
		}
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		verb, argument, _ := strings.Cut(lines.Text(), " ")
		reply, err := answer(verb, argument)
		if failure := (*closedts.Error)(nil); errors.As(err, &failure) {
			reply = fmt.Sprint("error ", int(failure.Code))
		}
		fmt.Println(reply)
	}
}
