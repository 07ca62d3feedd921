// Command crawler follows links from some pages, and is polite to each host: it makes
// only a few requests to it at once and in a second, and slows down when the host asks.
// A slow or throttled host delays no other.
//
//	crawler [flags] URL...
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"golang.org/x/net/html"

	"github.com/bossworker/bossworker/client"
)

// fetch returns the links on a page.
var fetch = client.Define("fetch", func(ctx context.Context, page *url.URL) ([]*url.URL, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, page.String(), nil)
	if err != nil {
		return nil, client.Permanent(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	switch {
	case response.StatusCode == http.StatusTooManyRequests && client.Job(ctx).Attempt < 5:
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		return nil, client.Throttle(errors.New(response.Status), time.Duration(min(max(seconds, 1), 60))*time.Second)
	case response.StatusCode != http.StatusOK:
		return nil, client.Permanent(errors.New(response.Status))
	}
	return linksIn(io.LimitReader(response.Body, 10<<20), response.Request.URL)
})

func linksIn(page io.Reader, base *url.URL) ([]*url.URL, error) {
	document, err := html.Parse(page)
	if err != nil {
		return nil, err
	}
	var links []*url.URL
	for node := range document.Descendants() {
		for _, attribute := range node.Attr {
			if node.Data != "a" || attribute.Key != "href" {
				continue
			}
			if link, err := base.Parse(attribute.Val); err == nil {
				link.Fragment, link.RawFragment = "", ""
				links = append(links, link)
			}
		}
	}
	return links, nil
}

func main() {
	client.Main()
	perHost := flag.Int("per-host", 2, "the most requests to one host at once")
	rate := flag.Float64("rate", 5, "the most requests to one host in a second")
	limit := flag.Int("pages", 100, "the most pages in all")
	flag.Parse()

	hosts := map[string]bool{} // the crawl stays on those of the arguments
	var starts []*url.URL
	for _, argument := range flag.Args() {
		start, err := url.Parse(argument)
		if err != nil {
			log.Fatal(err)
		}
		hosts[start.Host] = true
		starts = append(starts, start)
	}

	pool, err := client.Start(client.Config{Workers: 2, Timeout: 30 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	polite := fetch.
		KeyBy(func(page *url.URL) string { return page.Host }).
		With(client.Options{ConcurrencyPerKey: *perHost, RatePerKey: *rate, PerWorker: 50, Attempts: 2})
	group := polite.Group(context.Background(), pool)
	seen := map[string]bool{}
	follow := func(links []*url.URL) {
		for _, link := range links {
			if !hosts[link.Host] || seen[link.String()] || len(seen) >= *limit {
				continue
			}
			seen[link.String()] = true
			if err := group.Add(link); err != nil {
				log.Fatal(err)
			}
		}
	}

	follow(starts)
	for r, ok := group.Next(); ok; r, ok = group.Next() {
		if r.Err != nil {
			fmt.Printf("%v: %v\n", r.In, r.Err)
			continue
		}
		fmt.Printf("%v: %d links\n", r.In, len(r.Out))
		follow(r.Out)
	}
}
