package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

const nodes = 3

// TestMain lets the test binary be a store's process too.
func TestMain(m *testing.M) {
	if os.Getenv("BE_A_STORE") != "" {
		main()
	}
	os.Exit(m.Run())
}

// A cluster is three processes. All of their traffic goes through proxies, which can cut it.
type cluster struct {
	folder, host string
	arguments    [nodes][]string
	processes    [nodes]*exec.Cmd
	// Whether Raft's messages, and the transport's packets, to and from each node are lost.
	raftCut, transportCut [nodes]atomic.Bool
}

func newCluster(t *testing.T, flags ...string) *cluster {
	// On a loopback address of its own, fixed ports are free.
	c := &cluster{folder: t.TempDir(), host: fmt.Sprintf("127.%d.%d.%d", 1+rand.N(250), rand.N(250), 1+rand.N(250))}
	must(0, exec.Command(os.Getenv("CLOSEDTS_BIN"), "certs", "--out", c.folder, "1", "2", "3").Run())
	for from := range nodes {
		config := fmt.Sprintf("node_id = %d\nlisten = %q\nhttp = %q\nmax_clock_offset = %q\n", from+1, c.address(7401, from), c.address(9401, from), maxClockOffset)
		config += fmt.Sprintf("[tls]\nca = 'ca.crt'\ncert = 'node-%d.crt'\nkey = 'node-%[1]d.key'\n[policies.regional]\nlag = '200ms'\n", from+1)
		var peers []string
		for to := range nodes {
			config += fmt.Sprintf("[[peers]]\nnode_id = %d\naddress = %q\n", to+1, c.proxyTransport(t, from, to))
			peers = append(peers, c.proxyRaft(t, from, to))
		}
		must(0, os.WriteFile(c.file(from, "toml"), []byte(config), 0o600))
		c.arguments[from] = append([]string{
			"-id", fmt.Sprint(from + 1), "-listen", c.address(8401, from), "-peers", strings.Join(peers, ","),
			"-log", c.file(from, "raft"), "-config", c.file(from, "toml"),
		}, flags...)
	}
	for node := range nodes {
		c.start(node)
		t.Cleanup(func() { c.kill(t, node) })
	}
	return c
}

func (c *cluster) address(firstPort, node int) string { return fmt.Sprint(c.host, ":", firstPort+node) }

func (c *cluster) file(node int, extension string) string {
	return filepath.Join(c.folder, fmt.Sprint("node-", node+1, ".", extension))
}

func (c *cluster) start(node int) {
	process, output := exec.Command(os.Args[0], c.arguments[node]...), must(os.Create(c.file(node, "out")))
	defer output.Close()
	process.Env, process.Stderr = append(os.Environ(), "BE_A_STORE=1", "GORACE=halt_on_error=1"), output
	process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(0, process.Start())
	c.processes[node] = process
}

func (c *cluster) kill(t *testing.T, node int) {
	if violations, err := c.violations(node); err == nil && violations != "0" {
		t.Errorf("node %d's auditor saw %s broken promises", node+1, violations)
	}
	process := c.processes[node]
	_, _ = process.Process.Kill(), process.Wait()
	if process.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		t.Errorf("node %d ended by itself:\n%s", node+1, must(os.ReadFile(c.file(node, "out"))))
	}
}

func (c *cluster) violations(node int) (string, error) {
	metrics, err := fetch("GET", "http://"+c.address(9401, node)+"/metrics")
	_, rest, _ := strings.Cut(string(metrics), "\nclosedts_audit_violations_total ")
	count, _, _ := strings.Cut(rest, "\n")
	return count, err
}

func (c *cluster) proxyRaft(t *testing.T, from, to int) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: c.address(8401, to)})
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if !c.raftCut[from].Load() && !c.raftCut[to].Load() {
			proxy.ServeHTTP(response, request)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func (c *cluster) proxyTransport(t *testing.T, from, to int) string {
	socket := must(net.ListenPacket("udp", c.host+":0"))
	t.Cleanup(func() { socket.Close() })
	one, other := must(net.ResolveUDPAddr("udp", c.address(7401, from))), must(net.ResolveUDPAddr("udp", c.address(7401, to)))
	go func() {
		for packet := make([]byte, 1<<16); ; {
			length, source, err := socket.ReadFrom(packet)
			if err != nil {
				return
			}
			if !c.transportCut[from].Load() && !c.transportCut[to].Load() {
				_, _ = socket.WriteTo(packet[:length], map[bool]net.Addr{true: other, false: one}[source.String() == one.String()])
			}
		}
	}()
	return socket.LocalAddr().String()
}

func (c *cluster) call(node int, method, path string, answer any) error {
	body, err := fetch(method, "http://"+c.address(8401, node)+path)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, answer)
}

func fetch(method, url string) ([]byte, error) {
	response, err := (&http.Client{Timeout: 4 * requestTimeout}).Do(must(http.NewRequest(method, url, nil)))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(string(body))
	}
	return body, err
}
