package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// franzLogin gives the options for TLS and SASL.
func franzLogin(settings map[string]string) []kgo.Opt {
	var options []kgo.Opt
	if strings.HasSuffix(settings["security.protocol"], "SSL") {
		options = append(options, kgo.DialTLSConfig(tlsConfig(settings)))
	}
	if mechanism, ok := settings["sasl.mechanism"]; ok {
		user, password := settings["sasl.username"], settings["sasl.password"]
		options = append(options, kgo.SASL(map[string]sasl.Mechanism{
			"PLAIN":         plain.Auth{User: user, Pass: password}.AsMechanism(),
			"SCRAM-SHA-256": scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
			"SCRAM-SHA-512": scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
			"OAUTHBEARER": oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
				return newToken(ctx, settings)
			}),
		}[mechanism]))
	}
	return options
}

func tlsConfig(settings map[string]string) *tls.Config {
	pem, err := os.ReadFile(settings["ssl.ca.location"])
	check(err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(pem)
	if file, ok := settings["ssl.certificate.location"]; ok {
		certificate, err := tls.LoadX509KeyPair(file, settings["ssl.key.location"])
		check(err)
		config.Certificates = []tls.Certificate{certificate}
	}
	return config
}

// newToken asks the issuer, with OAuth's grant for client credentials.
func newToken(ctx context.Context, settings map[string]string) (oauth.Auth, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost,
		settings["sasl.oauthbearer.token.endpoint.url"], strings.NewReader("grant_type=client_credentials"))
	check(err)
	request.SetBasicAuth(settings["sasl.oauthbearer.client.id"], settings["sasl.oauthbearer.client.secret"])
	answer, err := http.DefaultClient.Do(request)
	if err != nil {
		return oauth.Auth{}, err
	}
	var granted struct {
		Token string `json:"access_token"`
	}
	err = json.NewDecoder(answer.Body).Decode(&granted)
	return oauth.Auth{Token: granted.Token}, errors.Join(err, answer.Body.Close())
}
