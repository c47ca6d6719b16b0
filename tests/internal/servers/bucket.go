package servers

import "path/filepath"

// S3Address is the S3 server, as host:port.
func (r *Run) S3Address() string {
	return r.options.s3Address
}

// VerifyBucket runs `tierlog verify` on the run's bucket, with no broker and no disk.
func (r *Run) VerifyBucket() {
	arguments := append([]string{"verify"}, r.bucketSettings().flags()...)
	r.Must(r.tierlog(r.bucketKeys(), arguments))
}

func (r *Run) bucketSettings() Settings {
	return Settings{
		"bucket.url":      "s3://" + filepath.Base(r.directory),
		"bucket.endpoint": "http://" + r.options.s3Address,
		"bucket.create":   true,
	}
}

// bucketKeys returns the S3 server's keys, as environment variables.
func (r *Run) bucketKeys() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + r.options.accessKey,
		"AWS_SECRET_ACCESS_KEY=" + r.options.secretKey,
	}
}
