package servers

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path/filepath"
)

// S3Address is the S3 server, as host:port.
func (r *Run) S3Address() string {
	return r.options.s3Address
}

// BucketURL names the run's bucket. With a suffix, it names another that is the run's alone.
func (r *Run) BucketURL() string {
	return "s3://" + filepath.Base(r.directory)
}

// VerifyBucket runs `tierlog verify` on the run's bucket, with no broker and no disk.
func (r *Run) VerifyBucket() {
	r.Must(r.Tierlog(r.BucketKeys(), append([]string{"verify"}, r.BucketFlags()...)...))
}

// BucketFlags point a command at the run's bucket.
func (r *Run) BucketFlags() []string {
	return r.bucketSettings().flags()
}

func (r *Run) bucketSettings() Settings {
	return Settings{
		"bucket.url":      r.BucketURL(),
		"bucket.endpoint": "http://" + r.options.s3Address,
		"bucket.create":   true,
	}
}

// BucketKeys returns the S3 server's keys, as environment variables.
func (r *Run) BucketKeys() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + r.options.accessKey,
		"AWS_SECRET_ACCESS_KEY=" + r.options.secretKey,
	}
}

// StartBucketProxy starts a server whose handler stands in front of the S3 server, and returns its address.
func (r *Run) StartBucketProxy(inFrontOf func(bucket http.Handler) http.Handler) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.S3Address()})
	proxy.Transport = &http.Transport{MaxIdleConnsPerHost: 64}
	// Brokers are killed in the middle of requests.
	proxy.ErrorLog = log.New(io.Discard, "", 0)

	address := r.FreeAddress()
	listener, err := net.Listen("tcp", address)
	r.Must(err)
	server := http.Server{Handler: inFrontOf(proxy), ReadHeaderTimeout: Timeout}
	go func() { r.Must(server.Serve(listener)) }()
	return address
}
