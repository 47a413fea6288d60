// Package report shows daemons' status to people, once or continually, and to Prometheus.
package report
