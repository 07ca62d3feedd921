package docs_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/bossworker/bossworker/client"
)

var compress = client.Define("compress", func(_ context.Context, data []byte) ([]byte, error) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(data)
	err = errors.Join(err, w.Close())
	return packed.Bytes(), err
})

func Example_largeValue() {
	pool := start(client.Config{Workers: 1})
	defer pool.Close()
	document := bytes.Repeat([]byte("words "), 100_000)
	packed, err := compress.Submit(ctx, pool, document).Wait(ctx)
	panicOn(err)
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	panicOn(err)
	unpacked, err := io.ReadAll(reader)
	fmt.Println(bytes.Equal(unpacked, document), err)
	// Output: true <nil>
}

var invert = client.Define("invert", func(_ context.Context, in *client.Blob) (*client.Blob, error) {
	out, err := client.NewBlob(len(in.Bytes()))
	if err != nil {
		return nil, err
	}
	pixels := out.Bytes()
	for i, pixel := range in.Bytes() {
		pixels[i] = ^pixel
	}
	return out, nil // both blobs are closed when the job ends
})

func invertFrame(ctx context.Context, pool *client.Pool, camera io.Reader, size int) (*client.Blob, error) {
	in, err := client.NewBlob(size)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	if _, err := io.ReadFull(camera, in.Bytes()); err != nil {
		return nil, err
	}
	return invert.Submit(ctx, pool, in).Wait(ctx) // the caller closes the result
}

func Example_blob() {
	pool := start(client.Config{Workers: 1})
	defer pool.Close()
	frame, err := invertFrame(ctx, pool, bytes.NewReader([]byte{0, 1, 255}), 3)
	panicOn(err)
	defer frame.Close()
	fmt.Printf("%d\n", frame.Bytes())
	// Output: [255 254 0]
}

var weights = client.DefineLocal("weights", func(_ context.Context, blob *client.Blob) ([]byte, error) {
	return blob.Bytes(), nil
}, nil)

func startWithWeights(path string) (*client.Pool, error) {
	blob, err := client.OpenBlob(path)
	if err != nil {
		return nil, err
	}
	defer blob.Close()
	return client.Start(client.Config{Locals: []client.LocalConfig{weights.With(blob)}})
}

var firstWeights = client.Define("firstWeights", func(ctx context.Context, count int) (string, error) {
	return string(weights.Get(ctx)[:count]), nil
})

func Example_sharedModel() {
	pool, err := startWithWeights("testdata/poem.txt")
	panicOn(err)
	defer pool.Close()
	fmt.Println(firstWeights.Map(ctx, pool, []int{1, 5}))
	// Output: [R Roses] <nil>
}
