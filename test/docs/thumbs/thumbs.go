// Package thumbs is the library with a private pool that docs/service.md shows.
package thumbs

import (
	"context"

	"github.com/bossworker/bossworker/client"
)

var shrink = client.Define("shrink", shrinkImage)

var pools client.Private

func init() { pools = client.PrivateMain() }

// Shrink makes a thumbnail of each image.
func Shrink(ctx context.Context, images [][]byte) ([][]byte, error) {
	pool, err := pools.Start(client.Config{})
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	return shrink.Map(ctx, pool, images)
}

// shrinkImage keeps every second pixel.
func shrinkImage(_ context.Context, pixels []byte) ([]byte, error) {
	var kept []byte
	for i := 0; i < len(pixels); i += 2 {
		kept = append(kept, pixels[i])
	}
	return kept, nil
}
