package offload

import (
	"context"
	"errors"
	"log/slog"

	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

// Finding is one line of `zarrfs doctor`.
type Finding = wire.Finding

// Diagnose starts a worker and reports what it finds.
func Diagnose() []Finding {
	findings, err := probe()
	var problems missing
	switch {
	case errors.As(err, &problems):
		return problems
	case err != nil:
		return []Finding{{Subject: "GPU", Detail: err.Error()}}
	}
	return findings
}

func probe() (_ []Finding, err error) {
	arena, err := mem.NewArena(1, true)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, mem.New[struct{}](arena).Close()) }()
	c, err := Start(Config{Yield: true}, arena, slog.New(slog.DiscardHandler), func() {})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	s, err := c.main.wait(context.Background())
	if err != nil {
		return nil, err
	}
	return s.hello.Findings, nil
}
