package docs_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/bossworker/bossworker/boss/store"
	"github.com/bossworker/bossworker/client"
)

type Image struct {
	Path  string
	Width int
}

type Thumbnail struct{ Path string }

var _ = client.Define("resize", func(_ context.Context, img Image) (Thumbnail, error) {
	return Thumbnail{fmt.Sprint(img.Width, "-", img.Path)}, nil
})

var download = client.Define("download", func(context.Context, string) (bool, error) {
	return false, errors.New("no such file")
})

func TestDaemonFromGo(t *testing.T) {
	dir := newSandbox(t).dir
	socket := filepath.Join(dir, "socket")
	daemon, err := client.Serve(client.Daemon{Config: client.Config{Workers: 1}, Socket: socket, Queue: store.Options{Dir: dir}})
	must(t, err)
	defer daemon.Close()

	resize := client.Remote[Image, Thumbnail]("resize")
	pool, err := client.Dial(socket)
	must(t, err)
	defer pool.Close()

	images, want := []Image{{"a.png", 200}}, []Thumbnail{{"200-a.png"}}
	thumbnails, err := resize.Map(ctx, pool, images) // as on any pool
	must(t, err)
	ids, err := resize.Enqueue(ctx, pool, client.Filing{Key: "album-7"}, images...) // these outlive the program
	must(t, err)
	result, err := resize.Await(ctx, pool, ids[0])
	must(t, err)
	if !slices.Equal(thumbnails, want) || result.Out != want[0] {
		t.Errorf("Map gave %v, and Await %+v; want %v", thumbnails, result, want)
	}

	var graph client.Graph
	downloaded, err := download.AddTo(&graph, "a.png", client.Placement{})
	must(t, err)
	_, err = resize.AddTo(&graph, Image{"a.png", 200}, client.Placement{After: []client.Node{downloaded}})
	must(t, err)
	receipt, err := pool.EnqueueGraph(ctx, client.Filing{Label: "album-7"}, &graph)
	must(t, err)
	result, err = resize.Await(ctx, pool, receipt.IDs[1])
	must(t, err)
	if result.Status() != client.StatusSkipped {
		t.Errorf("after a failed download, the resize is %v; want skipped", result.Status())
	}

	failed := client.Filter{Labels: []string{"album-7"}, Statuses: []client.Status{client.StatusFailed}}
	change, err := pool.RetryJobs(ctx, client.Selection{Filter: failed}, nil)
	must(t, err)
	if !slices.Equal(change.Changed, receipt.IDs) {
		t.Errorf("the retry changed %v; want %v", change.Changed, receipt.IDs)
	}
}
