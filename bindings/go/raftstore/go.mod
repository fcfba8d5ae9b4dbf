module closedts/raftstore

go 1.26

require (
	closedts v0.0.0
	github.com/anishathalye/porcupine v1.3.1
	go.etcd.io/raft/v3 v3.7.0
	google.golang.org/protobuf v1.36.11
)

replace closedts => ..
