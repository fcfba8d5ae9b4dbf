// Raftstore is a key-value store of one range on etcd's raft library, whose followers serve reads.
//
//	POST /put/{key}?value=V   writes, on the leaseholder
//	GET  /at/{key}?time=T     reads at a timestamp, on any replica that can
//	GET  /present/{key}       reads the present, on any replica
//	GET  /versions            gives every version of every key
//	POST /lead                asks for Raft's leadership
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"strings"
	"time"

	"closedts"
)

// Every node of the store must be able to trust its clock this far.
const maxClockOffset = 100 * time.Millisecond

func main() {
	id := flag.Uint64("id", 1, "this node, from 1")
	listen := flag.String("listen", "", "the address to serve on")
	peers := flag.String("peers", "", "every node's URL in order, with commas")
	logFile := flag.String("log", "", "the file of Raft's log")
	config := flag.String("config", "", "the config of the embedded transport")
	skipsCheck := flag.Bool("skip-follower-check", false, "serve stale reads, to show that the tests notice")
	flag.Parse()

	node := must(closedts.NewNode(closedts.Options{ID: closedts.NodeID(*id), MaxClockOffset: maxClockOffset, Audit: true}))
	must(0, node.Embed(*config))
	s := must(newStore(node, *skipsCheck))
	replication := must(startReplication(*id, strings.Split(*peers, ","), *logFile))
	go func() { log.Fatal(replication.run(s.setLeader, s.apply)) }()
	go s.doDuties(context.Background(), replication)

	http.Handle("POST /put/{key}", answering(s.put))
	http.Handle("GET /at/{key}", answering(s.readAt))
	http.Handle("GET /present/{key}", answering(s.readPresent))
	http.Handle("GET /versions", answering(s.allVersions))
	http.Handle("POST /lead", answering(replication.lead))
	http.Handle("POST /raft", answering(replication.receive))
	log.Fatal(http.ListenAndServe(*listen, nil))
}

func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}
