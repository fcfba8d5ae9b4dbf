package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"
)

const (
	raftTick       = 30 * time.Millisecond
	queuedMessages = 256
)

// replication is Raft with a log file and messages over HTTP. It knows nothing of closedts.
type replication struct {
	id      uint64
	node    raft.Node
	storage *raft.MemoryStorage
	file    *os.File
	queues  map[uint64]chan []byte
}

func startReplication(id uint64, urls []string, path string) (r *replication, err error) {
	r = &replication{id: id, storage: raft.NewMemoryStorage(), queues: map[uint64]chan []byte{}}
	members := &raftpb.ConfState{}
	for i, url := range urls {
		peer := uint64(i + 1)
		members.Voters, r.queues[peer] = append(members.Voters, peer), make(chan []byte, queuedMessages)
		go send(url+"/raft", r.queues[peer])
	}
	must(0, r.storage.ApplySnapshot(&raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{ConfState: members, Index: new(uint64(1)), Term: new(uint64(1))}}))
	if r.file, err = os.OpenFile(path, os.O_CREATE|os.O_RDWR|os.O_APPEND|os.O_SYNC, 0o600); err != nil {
		return nil, err
	}
	if err := r.replay(); err != nil {
		return nil, err
	}
	r.node = raft.RestartNode(&raft.Config{
		ID: id, Storage: r.storage, ElectionTick: 10, HeartbeatTick: 1, MaxSizePerMsg: 1 << 20, MaxInflightMsgs: queuedMessages,
		CheckQuorum: true, PreVote: true, DisableProposalForwarding: true,
	})
	return r, nil
}

// replay reads the file's records, and cuts off a last one that a crash tore.
func (r *replication) replay() error {
	reader, whole := bufio.NewReader(r.file), 0
	for {
		record := &raftpb.Message{}
		if err := protodelim.UnmarshalFrom(reader, record); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return r.file.Truncate(int64(whole))
		} else if err := errors.Join(err, r.remember(record)); err != nil {
			return err
		}
		whole += must(protodelim.MarshalTo(io.Discard, record))
	}
}

// remember takes a record, which is a Message only because that has fields for entries and a hard state.
func (r *replication) remember(record *raftpb.Message) error {
	if record.Term != nil {
		must(0, r.storage.SetHardState(&raftpb.HardState{Term: record.Term, Vote: record.Vote, Commit: record.Commit}))
	}
	return r.storage.Append(record.Entries)
}

// run drives Raft until something fails.
func (r *replication) run(setLeader func(uint64) error, apply func([]byte) error) error {
	for ticks := time.Tick(raftTick); ; {
		select {
		case <-ticks:
			r.node.Tick()
		case ready := <-r.node.Ready():
			if err := r.handle(ready, setLeader, apply); err != nil {
				return err
			}
			r.node.Advance()
		}
	}
}

func (r *replication) handle(ready raft.Ready, setLeader func(uint64) error, apply func([]byte) error) error {
	record := &raftpb.Message{Entries: ready.Entries}
	if state := ready.HardState; !raft.IsEmptyHardState(state) {
		record.Term, record.Vote, record.Commit = state.Term, state.Vote, state.Commit
	}
	if proto.Size(record) > 0 {
		if _, err := protodelim.MarshalTo(r.file, record); err != nil {
			return err
		}
	}
	err := r.remember(record)
	for _, message := range ready.Messages {
		select {
		case r.queues[message.GetTo()] <- must(proto.Marshal(message)):
		default: // Raft sends it again.
		}
	}
	for _, entry := range ready.CommittedEntries {
		if len(entry.Data) > 0 && err == nil {
			err = apply(entry.Data)
		}
	}
	if ready.SoftState != nil && err == nil {
		err = setLeader(ready.Lead)
	}
	return err
}

// propose needs no outcome: the keeper notices a command that Raft drops.
func (r *replication) propose(ctx context.Context, entry []byte) {
	ctx, cancel := context.WithTimeout(ctx, raftTick)
	defer cancel()
	_ = r.node.Propose(ctx, entry)
}

func (r *replication) stepDown(ctx context.Context) {
	r.node.TransferLeadership(ctx, r.id, r.id%uint64(len(r.queues))+1)
}

func (r *replication) lead(ctx context.Context, _ *http.Request) (any, error) {
	r.node.TransferLeadership(ctx, r.node.Status().Lead, r.id)
	return nil, nil
}

func (r *replication) receive(ctx context.Context, request *http.Request) (any, error) {
	message := &raftpb.Message{}
	body, err := io.ReadAll(request.Body)
	if err := errors.Join(err, proto.Unmarshal(body, message)); err != nil {
		return nil, err
	}
	return nil, r.node.Step(ctx, message)
}

func send(url string, messages <-chan []byte) {
	client := http.Client{Timeout: requestTimeout}
	for message := range messages {
		if response, err := client.Post(url, "application/x-protobuf", bytes.NewReader(message)); err == nil {
			_, _ = io.Copy(io.Discard, response.Body) // So that the connection is kept.
			response.Body.Close()
		}
	}
}
