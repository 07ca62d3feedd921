package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/client"
)

type logsOptions struct {
	socket
	follow, json bool
}

func newLogsCommand() *cobra.Command {
	o := new(logsOptions)
	cmd := &cobra.Command{
		Use:                   "logs [flags] ID",
		Short:                 "Print what one of the daemon's jobs has written",
		Long:                  "Print what one of the daemon's jobs has written, in all its attempts, each stream to its own.",
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			ids, err := parseIDs(args)
			if err == nil && len(ids) != 1 {
				err = errors.New("give the id of one job; bossworker status lists them")
			}
			if err != nil {
				return err
			}
			return o.use(func(pool *client.Pool) error { return o.print(cmd.Context(), pool, ids) })
		},
	}
	cmd.Flags().BoolVarP(&o.follow, "follow", "f", false, "go on until the job has ended")
	cmd.Flags().BoolVar(&o.json, "json", false, "print one JSON object a line for every piece of output")
	o.register(cmd)
	return cmd
}

func (o *logsOptions) print(ctx context.Context, pool *client.Pool, ids []client.JobID) error {
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	var offset int64
	var writeErr error
	err := eachRecord(ctx, pool, client.Query{IDs: ids, Wait: o.follow, Live: o.follow, OnOutput: func(p client.Piece) {
		if p.Offset > offset && !o.json {
			noteDropped(os.Stderr, p.ID, p.Offset-offset)
		}
		offset = p.Offset + int64(len(p.Data))
		if writeErr = cmp.Or(writeErr, o.write(p)); writeErr != nil {
			fail()
		}
	}}, func(client.Record) error { return nil })
	return cmp.Or(writeErr, err)
}

func (o *logsOptions) write(p client.Piece) error {
	stream, name := os.Stdout, "stdout"
	if p.Stderr {
		stream, name = os.Stderr, "stderr"
	}
	if !o.json {
		_, err := stream.Write(p.Data)
		return err
	}
	line := struct {
		ID      client.JobID `json:"id"`
		Attempt int          `json:"attempt"`
		Stream  string       `json:"stream"`
		Offset  int64        `json:"offset"`
		Data    string       `json:"data"`
		Exact   []byte       `json:"data_base64,omitempty"`
	}{ID: p.ID, Attempt: p.Attempt, Stream: name, Offset: p.Offset, Data: string(p.Data)}
	if !utf8.Valid(p.Data) {
		line.Exact = p.Data
	}
	return jsonEncoder(os.Stdout).Encode(line)
}
