package cluster_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster"
	"github.com/bossworker/bossworker/client"
	pb "github.com/bossworker/bossworker/proto"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
	"github.com/bossworker/bossworker/test/testproc"
)

// migrationWrite matches each request with which a migration changes something.
var migrationWrite = regexp.MustCompile(`PUB (\$JS\.API\.STREAM\.UPDATE|bossworker)\.`)

const migrationWrites = 4

func migrateCommand(t *testing.T, url string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), testproc.Binary(t), "migrate", "--nats", url, "--queue", "old")
	cmd.Env, cmd.Stderr = append(os.Environ(), "NATS_USER="+user, "NATS_PASSWORD="+password), t.Output()
	return cmd
}

// startMigration returns the command once it has sent its nth write, which stays on its
// way until deliver is called.
func startMigration(t *testing.T, url string, n int32) (cmd *exec.Cmd, deliver func()) {
	link, sent, delivered := newProxy(t, url), make(chan struct{}), make(chan struct{})
	deliver = sync.OnceFunc(func() { close(delivered) })
	t.Cleanup(deliver)
	var writes atomic.Int32
	link.Up.Watch.Store(new(func(data []byte) {
		if !migrationWrite.Match(data) {
			return
		}
		nth := writes.Add(1)
		if nth == n {
			close(sent)
		}
		if nth >= n {
			<-delivered
		}
	}))
	cmd = migrateCommand(t, link.URL)
	Must(t, cmd.Start())
	select {
	case <-sent:
	case <-time.After(2 * time.Minute):
		t.Fatalf("the migration has made only %d writes", writes.Load())
	}
	return cmd, deliver
}

func refusesToServe(t *testing.T, options cluster.Options) {
	t.Helper()
	_, err := client.Serve(client.Daemon{Config: submitOnly, Socket: Socket(t), Queue: options})
	Refused(t, err, "run `bossworker migrate --nats "+options.URL+" --queue old`")
}

func TestAKilledMigrationIsFinishedByTheNext(t *testing.T) {
	t.Parallel()
	for done := range int32(migrationWrites) {
		t.Run(fmt.Sprint("After", done, "Writes"), func(t *testing.T) {
			t.Parallel()
			options, js, heartbeat := restore(t, 1, time.Nanosecond)
			killed, deliver := startMigration(t, options.URL, done+1)
			Must(t, killed.Process.Kill())
			Refused(t, killed.Wait(), "signal: killed")
			refusesToServe(t, options)

			for _, want := range []string{`migrated the queue "old"`, `the queue "old" has the current format already`} {
				out, err := migrateCommand(t, options.URL).Output()
				Must(t, err)
				Equal(t, "what the command says", regexp.MustCompile("^[^:\n]*").FindString(string(out)), want)
			}
			deliver() // what the killed command sent may arrive at any time
			checkClosedToFormat1(t, js, heartbeat)
			checkFormat1Sample(t, options, js)
		})
	}
}

func TestAMigrationMayBeOvertakenByAnother(t *testing.T) {
	t.Parallel()
	options, js, heartbeat := restore(t, 1, time.Nanosecond)
	slow, deliver := startMigration(t, options.URL, 1)
	changed, err := cluster.Migrate(t.Context(), options)
	Equal(t, "the quick one", []any{changed, err}, "[true <nil>]")
	deliver()
	Must(t, slow.Wait())
	checkClosedToFormat1(t, js, heartbeat)
	checkFormat1Sample(t, options, js)
}

func TestAMigrationIsRefusedWhileAnOldBossLives(t *testing.T) {
	t.Parallel()
	options, js, heartbeat := restore(t, 1, time.Hour)
	_, err := cluster.Migrate(t.Context(), options)
	Refused(t, err, `a boss of an earlier version still uses it (host "old"`)
	refusesToServe(t, options)

	_, err = js.PublishMsg(t.Context(), withLease(t, heartbeat, 0)) // it signs off
	Must(t, err)
	changed, err := cluster.Migrate(t.Context(), options)
	Equal(t, "once it has stopped", []any{changed, err}, "[true <nil>]")
}

// checkClosedToFormat1 sends what a boss of format 1 sends when it comes back.
func checkClosedToFormat1(t *testing.T, js jetstream.JetStream, heartbeat *nats.Msg) {
	t.Helper()
	increment := nats.Header{"Nats-Incr": {"+1"}}
	for what, m := range map[string]*nats.Msg{
		"the heartbeat, which ends each atomic batch": heartbeat,
		"ids for a submission":                        {Subject: "bossworker.old.ids.durable", Header: increment},
		"ids for a connected client":                  {Subject: "bossworker.old.ids.owned", Header: increment},
		"the data of an object":                       {Subject: "$O.bossworker_old.C.nuid"},
		"the description of an object":                {Subject: "$O.bossworker_old.M.name"},
	} {
		if _, err := js.Conn().RequestMsg(m, time.Minute); !errors.Is(err, nats.ErrNoResponders) {
			t.Errorf("%s: a stream has taken it, with the error %v", what, err)
		}
	}
	// Its status reads every record of this kind, and names one that it cannot.
	jobs := openStream(t, js, cluster.Options{Name: "old"}, "jobs")
	until(t, "the notice for old bosses", func() bool {
		notice, err := jobs.GetLastMsgForSubject(t.Context(), "bossworker.old.jobs.boss.UPGRADE-THIS-BOSS")
		return err == nil && proto.Unmarshal(notice.Data, new(pb.BossHeartbeat)) != nil
	})
}
