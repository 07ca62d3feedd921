package cluster_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"go/build"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/bossworker/bossworker/boss/cluster"
	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
)

// Check reads only the text, so none of these addresses is dialled or looked up.
func TestAddresses(t *testing.T) {
	for url, refusal := range map[string]string{
		"127.0.0.1:4222": "", "nats://localhost": "", "nats://[::1]:4222, 127.0.0.2": "", "tls://a.invalid,tls://b.invalid:1": "",
		"a.invalid":                         "needs TLS",
		"nats://192.0.2.1:4222":             "use tls://192.0.2.1:4222",
		"tls://a.invalid,nats://b.invalid":  "b.invalid is not on loopback",
		"nats://localhost.invalid":          "needs TLS",
		"nats://127.0.0.1.invalid":          "needs TLS",
		"nats://0.0.0.0":                    "needs TLS",
		"ws://localhost":                    "not a NATS URL",
		"":                                  "not a NATS URL",
		"tls://boss:hunter2@a.invalid:4222": "set NATS_USER",
	} {
		err := cluster.Options{URL: url, User: user, Password: password}.Check()
		if refusal == "" {
			Must(t, err)
			continue
		}
		Refused(t, err, refusal)
		if err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error shows the password: %v", err)
		}
	}
}

func TestRefusedOptions(t *testing.T) {
	t.Parallel()
	url, open := oneServer(t), startEmbedded(t, 1, "")
	for refusal, change := range map[string]func(*cluster.Options){
		"needs credentials":       func(o *cluster.Options) { o.User, o.Password = "", "" },
		"must be set together":    func(o *cluster.Options) { o.Password = "" },
		"Authorization Violation": func(o *cluster.Options) { o.Password = "wrong" },
		"lets anyone in":          func(o *cluster.Options) { o.URL = open },
		"secure connection":       func(o *cluster.Options) { o.URL = "tls://" + o.URL },
		"room for its size":       func(o *cluster.Options) { o.Size = 1 << 40 },
		"a queue's name":          func(o *cluster.Options) { o.Name = "a.>" },
		"at least a second":       func(o *cluster.Options) { o.Keep = time.Second - 1 },
		"at least 2 seconds":      func(o *cluster.Options) { o.Lease = 2*time.Second - 1 },
		"at least 16 MiB":         func(o *cluster.Options) { o.Size = 16<<20 - 1 },
		"is up to 64":             func(o *cluster.Options) { o.Name = strings.Repeat("n", 65) },
		"needs a lease of 4s":     func(o *cluster.Options) { o.Lease = 3 * time.Second },
	} {
		options := newQueue(url)
		change(&options)
		_, err := client.Serve(client.Daemon{Config: client.Config{Workers: 1, Grace: time.Second}, Socket: Socket(t), Queue: options})
		Refused(t, err, refusal)
	}
	longest := newQueue(url)
	longest.Name = strings.Repeat("n", 64)
	m := join(t, longest, workers(1))
	for _, sign := range []int{-1, 1} {
		Equal(t, "at the limit", Outcomes(t, m.Pool, Enqueue(t, m.Pool, Double.With(client.Options{Priority: sign * 100}), 1)...), "ok/1")
		_, err := Double.With(client.Options{Priority: sign * 101}).Enqueue(t.Context(), m.Pool, client.Filing{}, 1)
		Refused(t, err, "a priority is from -100 to 100")
	}
}

func works(t *testing.T, options cluster.Options) {
	m := join(t, options, workers(1))
	Equal(t, "outcome", Outcomes(t, m.Pool, Enqueue(t, m.Pool, Double, 1)...), "ok/1")
}

func TestClientCertificate(t *testing.T) {
	t.Parallel()
	public, private, err := ed25519.GenerateKey(nil)
	Must(t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}, EmailAddresses: []string{"boss@test.invalid"},
		IsCA: true, BasicConstraintsValid: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	Must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	Must(t, err)
	file := filepath.Join(t.TempDir(), "pem")
	Must(t, os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))

	options := newQueue("tls://" + startEmbedded(t, 1, fmt.Sprintf(`tls { cert_file: %q, key_file: %[1]q, ca_file: %[1]q, verify_and_map: true }
		authorization { users: [{user: "boss@test.invalid"}] }`, file)))
	options.User, options.Password, options.Cert, options.Key, options.CA = "", "", file, file, file
	works(t, options)
}

func TestCredsFile(t *testing.T) {
	t.Parallel()
	pair := func(create func() (nkeys.KeyPair, error)) (nkeys.KeyPair, string) {
		key, err := create()
		Must(t, err)
		public, err := key.PublicKey()
		Must(t, err)
		return key, public
	}
	sign := func(claims jwt.Claims, key nkeys.KeyPair) string {
		token, err := claims.Encode(key)
		Must(t, err)
		return token
	}
	operatorKey, operator := pair(nkeys.CreateOperator)
	_, system := pair(nkeys.CreateAccount)
	accountKey, account := pair(nkeys.CreateAccount)
	bossKey, boss := pair(nkeys.CreateUser)
	claims := jwt.NewAccountClaims(account)
	claims.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: -1, MemoryStorage: -1, Streams: -1, Consumer: -1}
	seed, err := bossKey.Seed()
	Must(t, err)
	creds, err := jwt.FormatUserConfig(sign(jwt.NewUserClaims(boss), accountKey), seed)
	Must(t, err)

	options := newQueue(startEmbedded(t, 1, fmt.Sprintf("operator: %s\nsystem_account: %s\nresolver: MEMORY\nresolver_preload { %[2]s: %s, %s: %s }",
		sign(jwt.NewOperatorClaims(operator), operatorKey), system, sign(jwt.NewAccountClaims(system), operatorKey), account, sign(claims, operatorKey))))
	options.User, options.Password, options.Creds = "", "", filepath.Join(t.TempDir(), "creds")
	Must(t, os.WriteFile(options.Creds, creds, 0o600))
	works(t, options)
}

// Whatever is linked runs its init in every worker.
func TestWhatLinksNATS(t *testing.T) {
	t.Parallel()
	for packages, unwanted := range map[string]string{"../../client .. ../../worker": "nats-io", "../../cmd/bossworker": "nats-server"} {
		out, err := exec.Command("go", append([]string{"list", "-deps"}, strings.Fields(packages)...)...).Output()
		Must(t, err)
		Equal(t, packages+" imports "+unwanted, strings.Contains(string(out), unwanted), "false")
	}
}

func TestOnlyTheAdapterImportsNATS(t *testing.T) {
	t.Parallel()
	here, err := build.ImportDir(".", 0)
	Must(t, err)
	Equal(t, "the package's imports of NATS", slices.DeleteFunc(here.Imports, func(path string) bool { return !strings.Contains(path, "nats-io") }), "[]")
}
