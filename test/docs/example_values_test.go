package docs_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/png"
	"time"

	"github.com/bossworker/bossworker/client"
)

type Request struct {
	Path  string
	Since time.Time
	Sizes map[string]int
	Token string `json:"-" msgpack:"token"` // kept out of JSON, and sent to the worker
	cache []byte `msgpack:"-"`              // not sent
}

var describe = client.Define("describe", func(_ context.Context, r Request) (string, error) {
	return fmt.Sprintln(r.Path, r.Since.Year(), r.Sizes, r.Token, len(r.cache)), nil
})

func Example_fields() {
	pool := start(client.Config{Workers: 1})
	defer pool.Close()
	request := Request{"a.png", time.Unix(0, 0).UTC(), map[string]int{"small": 1}, "secret", []byte("cached")}
	text, err := describe.Submit(ctx, pool, request).Wait(ctx)
	panicOn(err)
	fmt.Print(text)
	// Output: a.png 1970 map[small:1] secret 0
}

var _ = client.RegisterCodec(
	func(img image.Image) ([]byte, error) {
		var b bytes.Buffer
		err := png.Encode(&b, img)
		return b.Bytes(), err
	},
	func(b []byte) (image.Image, error) { return png.Decode(bytes.NewReader(b)) },
)

var blur = client.Define("blur", func(_ context.Context, img image.Image) (image.Image, error) {
	return blurred(img), nil
})

// blurred stands for real work on an image: it returns a blank one of the same size.
func blurred(img image.Image) image.Image { return image.NewGray(img.Bounds()) }

func Example_codec() {
	pool := start(client.Config{Workers: 1})
	defer pool.Close()
	img, err := blur.Submit(ctx, pool, image.NewRGBA(image.Rect(0, 0, 3, 2))).Wait(ctx)
	panicOn(err)
	fmt.Printf("%T %v\n", img, img.Bounds())
	// Output: *image.Gray (0,0)-(3,2)
}

var ErrNotFound = errors.New("not found")

type ParseError struct{ Line int }

func (e *ParseError) Error() string { return fmt.Sprint("line ", e.Line) }

func init() {
	client.RegisterErrors(ErrNotFound)      // for errors.Is
	client.RegisterErrorType[*ParseError]() // for errors.As
}

var parse = client.Define("parse", func(_ context.Context, line int) (bool, error) {
	return false, fmt.Errorf("%w: %w", &ParseError{line}, ErrNotFound)
})

func Example_errors() {
	pool := start(client.Config{Workers: 1})
	defer pool.Close()
	_, err := parse.Submit(ctx, pool, 7).Wait(ctx)
	parseError, _ := errors.AsType[*ParseError](err)
	fmt.Println(errors.Is(err, ErrNotFound), parseError)
	// Output: true line 7
}
