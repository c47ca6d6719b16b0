package servers

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"
)

const (
	lostReplyShare = 0.03
	lateShare      = 0.03
	longestDelay   = 1500 * time.Millisecond
)

// StartUnreliableBucket starts a proxy for the S3 server, and returns its address. Of the tail chunks and stops that are
// put through it, some land and lose their reply. Others land late: after later ones, and even if their sender has died.
func (r *Run) StartUnreliableBucket() string {
	return r.StartBucketProxy(func(bucket http.Handler) http.Handler { return unreliable{bucket} })
}

type unreliable struct {
	bucket http.Handler
}

func (u unreliable) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	chance := rand.Float64()
	isChunk := request.Method == http.MethodPut && strings.Contains(request.URL.Path, "/tail/")
	if !isChunk || chance >= lostReplyShare+lateShare {
		u.bucket.ServeHTTP(response, request)
		return
	}

	body, err := io.ReadAll(request.Body)
	if err != nil {
		return
	}
	// It no longer depends on its sender's connection.
	detached := request.Clone(context.Background())
	detached.Body = io.NopCloser(bytes.NewReader(body))
	reply := httptest.NewRecorder()
	if chance < lostReplyShare {
		u.bucket.ServeHTTP(reply, detached)
		panic(http.ErrAbortHandler)
	}
	time.Sleep(rand.N(longestDelay))
	u.bucket.ServeHTTP(reply, detached)
	for name, values := range reply.Header() {
		response.Header()[name] = values
	}
	response.WriteHeader(reply.Code)
	// This fails if the sender has died.
	_, _ = reply.Body.WriteTo(response)
}
