package client

const pageSize = 128

// A pagedMap keeps a value for each job until that is done with. Values are put at
// consecutive positions from 0, and taken once each, in any order.
type pagedMap[T any] struct {
	filling *page[T]
	older   map[int]*page[T] // by number, while they hold a value
	reading *page[T]         // the latest to be asked for
	spare   []T
	next    int
}

type page[T any] struct {
	number, live int
	values       []T
}

func (s *pagedMap[T]) put(v T) {
	if s.next%pageSize == 0 {
		s.newPage()
	}
	s.filling.values = append(s.filling.values, v)
	s.filling.live++
	s.next++
}

func (s *pagedMap[T]) newPage() {
	if full := s.filling; full != nil {
		if s.spare == nil {
			s.spare = make([]T, 0, pageSize)
		}
		if s.older == nil {
			s.older = map[int]*page[T]{}
		}
		if full.live > 0 {
			s.older[full.number] = full
		}
	}
	s.filling = &page[T]{number: s.next / pageSize, values: take(&s.spare)}
}

func (s *pagedMap[T]) page(index int) *page[T] {
	number := index / pageSize
	if number == s.filling.number {
		return s.filling
	}
	if s.reading == nil || s.reading.number != number {
		s.reading = s.older[number]
	}
	return s.reading
}

func (s *pagedMap[T]) peek(index int) T { return s.page(index).values[index%pageSize] }

func (s *pagedMap[T]) take(index int) T {
	p := s.page(index)
	v := take(&p.values[index%pageSize])
	p.live--
	if p.live == 0 && p != s.filling {
		delete(s.older, p.number)
		s.spare = p.values[:0]
	}
	return v
}
