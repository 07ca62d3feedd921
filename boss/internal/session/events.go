package session

import pb "github.com/bossworker/bossworker/proto"

// requestReceived is a message from the client.
type requestReceived struct {
	session *Session
	request *pb.SessionRequest
}

func (e requestReceived) Handle() {
	if e.session.closed {
		return
	}
	if err := e.session.handle(e.request); err != nil {
		e.session.host.Leave(err)
	}
}

// clientFinished says that the client has closed its side of the stream.
type clientFinished struct{ session *Session }

func (e clientFinished) Handle() { e.session.host.Leave(nil) }

// backlogShrank says that a message is on its way to a client that was behind.
type backlogShrank struct{ session *Session }

func (e backlogShrank) Handle() { e.session.checkBacklog() }
