package main

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
)

var errEmpty = errors.New("the text has no words")

func init() { client.RegisterErrors(errEmpty) }

// model is read once by each worker, before its first request.
var model = client.DefineLocal("model", func(_ context.Context, path string) (map[string]float64, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var weights map[string]float64
	err = json.Unmarshal(text, &weights)
	return weights, err
}, nil)

// score adds up the weights of a text's words. It stands in for a C library: one word
// crashes it, and another hangs it.
var score = client.Define("score", func(ctx context.Context, text string) (float64, error) {
	ctx, span := tracer.Start(ctx, "weigh")
	defer span.End()
	words := strings.Fields(text)
	if len(words) == 0 {
		return 0, errEmpty
	}
	weights, total := model.Get(ctx), 0.0
	for _, word := range words {
		switch word {
		case "crash":
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		case "hang":
			time.Sleep(time.Hour)
		}
		total += weights[word]
	}
	slog.DebugContext(ctx, "scored", "words", len(words))
	return total, nil
})
