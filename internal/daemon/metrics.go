package daemon

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"reflect"
	"strings"
)

// Metrics serves a mount's status to Prometheus. It shows numbers only, because
// every local user can reach it.
type Metrics struct {
	listener net.Listener
	server   http.Server
}

// ListenMetrics takes "PORT", ":PORT" or "HOST:PORT". Without a host it listens
// on loopback only.
func ListenMetrics(address string) (*Metrics, error) {
	if port := strings.TrimPrefix(address, ":"); !strings.Contains(port, ":") {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--metrics: %w", err)
	}
	return &Metrics{listener: listener, server: http.Server{ReadTimeout: controlTimeout, WriteTimeout: controlTimeout}}, nil
}

// URL returns where the metrics are.
func (m *Metrics) URL() string { return "http://" + m.listener.Addr().String() + "/metrics" }

// Start answers requests until Close.
func (m *Metrics) Start(status func() Status) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		writeMetrics(w, status())
	})
	m.server.Handler = mux
	go func() { _ = m.server.Serve(m.listener) }()
}

// Close frees the port.
func (m *Metrics) Close() {
	m.server.Close()
	m.listener.Close()
}

func writeMetrics(w io.Writer, s Status) {
	write := func(kind, name, help string, value int64) {
		if kind == "counter" {
			name += "_total"
		}
		fmt.Fprintf(w, "# HELP zarrfs_%[1]s %[2]s\n# TYPE zarrfs_%[1]s %[3]s\nzarrfs_%[1]s %[4]d\n", name, help, kind, value)
	}
	writeTagged := func(kind string, from any) {
		for field, value := range reflect.ValueOf(from).Fields() {
			if help := field.Tag.Get("help"); help != "" {
				write(kind, field.Tag.Get("json"), help, value.Int())
			}
		}
	}
	writeTagged("counter", s.Snapshot)
	writeTagged("gauge", s)
	var ready int64
	if s.GPU.State == "ready" {
		ready = 1
	}
	write("gauge", "unsaved", "Arrays and files that would be lost if the mount ended now.", int64(len(s.Unsaved)))
	write("gauge", "gpu_ready", "1 while the GPU is in use.", ready)
	write("gauge", "gpu_memory_bytes", "GPU memory in use.", s.GPU.MemoryBytes)
	write("gauge", "gpu_pinned_bytes", "Host memory pinned for the GPU.", s.GPU.PinnedBytes)
	write("counter", "gpu_batches", "Batches sent to the GPU.", s.GPU.Batches)
	write("counter", "gpu_fallback_batches", "Batches redone on the CPU.", s.GPU.Fallbacks)
	write("counter", "gpu_restarts", "Restarts of the GPU worker.", s.GPU.Restarts)
}
