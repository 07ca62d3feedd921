package sched

import stdheap "container/heap"

// A member knows its rank among its kind and its place in their heap.
type member[T any] interface {
	before(T) bool
	place() *heapIndex
}

// A heapIndex is an index in a heap, plus one. Zero is outside.
type heapIndex int

func (i *heapIndex) place() *heapIndex { return i }

// A heap keeps its first member at index 0.
type heap[T member[T]] []T

// put adds m, or moves it to where it now belongs.
func (h *heap[T]) put(m T) {
	if at := *m.place(); at > 0 {
		stdheap.Fix(h, int(at-1))
	} else {
		stdheap.Push(h, m)
	}
}

// drop removes m, if it is in the heap.
func (h *heap[T]) drop(m T) {
	if at := *m.place(); at > 0 {
		stdheap.Remove(h, int(at-1))
	}
}

func (h *heap[T]) Len() int           { return len(*h) }
func (h *heap[T]) Less(i, j int) bool { return (*h)[i].before((*h)[j]) }

func (h *heap[T]) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	*s[i].place(), *s[j].place() = heapIndex(i+1), heapIndex(j+1)
}

func (h *heap[T]) Push(x any) {
	m := x.(T)
	*h = append(*h, m)
	*m.place() = heapIndex(len(*h))
}

func (h *heap[T]) Pop() any {
	s := *h
	last := s[len(s)-1]
	clear(s[len(s)-1:])
	*h, *last.place() = s[:len(s)-1], 0
	return last
}
