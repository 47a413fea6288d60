package report

import (
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	model "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"stagefs/internal/service/control"
)

// Prometheus writes the statuses in the text format that node_exporter's textfile collector reads.
func Prometheus(w io.Writer, statuses []control.Status) error {
	all := families{}
	var daemons int64
	seen := map[control.Path]int{}
	for _, s := range statuses {
		// Jobs with a private /var/tmp have different caches at one path.
		cache := series{all: all}.with("cache", printable(s.Cache.Dir)).numbered("cache_number", seen[s.Cache.Dir])
		seen[s.Cache.Dir]++
		if s.Daemon.PID != 0 { // A cache's mounts can answer without it.
			daemons++
			cache.daemon(s.Daemon)
		}
		if s.Daemon.PID != 0 || len(s.Mounts) > 0 { // Trees are known with nothing running.
			cache.ledger(s.Cache)
		}
		cache.trees(s.Trees)
		for name, m := range named(s.Mounts) {
			mount := cache.with("mountpoint", printable(name.point)).numbered("mount_number", name.number)
			mount = mount.with("origin", printable(name.origin))
			mount.flag("mount_server_silent", "1 while the mount's server is stopped or does not answer.", m.Silent)
			mount.add("mount_lost_writes_total", "Write errors that came after the write had returned.", m.LostWrites)
			if m.Scratch != nil {
				mount.scratch(*m.Scratch)
			} else {
				mount.mount(m)
			}
		}
		if s.Path != nil {
			cache.with("path", printable(s.Path.Path)).path(*s.Path)
		}
	}
	series{all: all}.add("daemons", "Daemons that answered.", daemons)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if _, err := expfmt.MetricFamilyToText(w, all[name]); err != nil {
			return err
		}
	}
	return nil
}

type families map[string]*model.MetricFamily

// series adds samples that have the same labels.
type series struct {
	all    families
	labels []*model.LabelPair
}

func (s series) with(name, value string) series {
	return series{s.all, append(slices.Clip(s.labels), &model.LabelPair{Name: &name, Value: &value})}
}

func (s series) numbered(name string, number int) series {
	return s.with(name, strconv.Itoa(number))
}

// add makes a counter of a name that ends in _total, and a gauge of any other.
func (s series) add(name, help string, value int64) {
	name = "stagefs_" + name
	kind := model.MetricType_GAUGE
	metric := &model.Metric{Label: s.labels}
	if strings.HasSuffix(name, "_total") {
		kind = model.MetricType_COUNTER
		metric.Counter = &model.Counter{Value: new(float64(value))}
	} else {
		metric.Gauge = &model.Gauge{Value: new(float64(value))}
	}
	if s.all[name] == nil {
		s.all[name] = &model.MetricFamily{Name: &name, Help: &help, Type: &kind}
	}
	s.all[name].Metric = append(s.all[name].Metric, metric)
}

func (s series) flag(name, help string, set bool) {
	var value int64
	if set {
		value = 1
	}
	s.add(name, help, value)
}

func (s series) daemon(d control.DaemonStatus) {
	s.with("version", printable(d.Version)).add("daemon_info", "Always 1, with the daemon's version as a label.", 1)
	s.add("daemon_goroutines", "Goroutines in the daemon.", int64(d.Goroutines))
	s.add("daemon_descriptors", "Descriptors that the daemon has open.", int64(d.Descriptors))
}

func (s series) ledger(c control.CacheStatus) {
	s.add("cache_limit_bytes", "The most disk space that the cache may take.", c.LimitBytes)
	s.add("cache_used_bytes", "Disk space that the cache takes.", c.UsedBytes)
	s.add("cache_reserved_bytes", "Space reserved for fills in progress.", c.ReservedBytes)
	s.add("cache_scratch_bytes", "Space promised to scratch, outside the limit.", c.ScratchBytes)
	s.add("cache_files", "Files cached in whole or in part.", c.Files)
	s.add("cache_fills", "Chunks being fetched now.", c.Fills)
	s.add("cache_evictions_total", "Entries evicted by this daemon.", c.Evictions)
	s.flag("cache_fault", "1 while the cache disk cannot be used, and reads go to the origin.", c.Fault != "")
}

func (s series) mount(m control.MountStatus) {
	s.share(m.Share)
	s.flag("origin_up", "1 while the origin answers.", m.OriginState != control.OriginDown)
	s.add("origin_outages_total", "Times that the origin stopped answering.", m.Outages)
	s.add("mount_open_files", "Files open now.", m.OpenFiles)
	s.add("mount_opens_total", "Opens that reached the server.", m.Opens)
	s.add("mount_hit_bytes_total", "Bytes read that were cached already.", m.HitBytes)
	s.add("mount_miss_bytes_total", "Bytes read that had to be fetched.", m.MissBytes)
	s.add("mount_bypass_bytes_total", "Bytes fetched and not kept, for want of room.", m.BypassBytes)
	s.add("mount_fetched_bytes_total", "Bytes read from the origin.", m.FetchedBytes)
	s.add("mount_written_bytes_total", "Bytes written to the origin.", m.WrittenBytes)
	s.add("mount_changes_total", "Calls that changed the origin.", m.Changes)
	s.add("mount_rechecks_total", "Checks of attributes that found nothing new. The origin's client may answer one from memory.", m.Rechecks)
	s.add("mount_escaping_links_total", "Symbolic links read that lead out of every origin.", m.EscapingLinks)
	s.add("mount_takeovers_total", "Times that a new server took the mount over.", m.Takeovers)
	s.add("mount_discarded_saves_total", "Atomic saves that failed, and kept the old file.", m.SavesDiscarded)
	s.add("mount_stale_answers_total", "Answers given past the TTL, because the origin was down.", m.StaleAnswers)
	s.add("mount_kept_files", "Replaced files that stay, because the save may have been cut short.", int64(len(m.Kept)))
}

func (s series) scratch(c control.ScratchStatus) {
	s.add("scratch_limit_bytes", "The size of the scratch.", c.LimitBytes)
	s.add("scratch_used_bytes", "Scratch in use.", c.UsedBytes)
	s.add("scratch_peak_bytes", "The most scratch that has been in use.", c.PeakBytes)
	s.add("scratch_refusals_total", "Calls that got ENOSPC at the limit.", c.Refusals)
}

func (s series) path(p control.PathStatus) {
	s.add("path_cached_bytes", "Bytes cached at and under the path.", p.CachedBytes)
	s.add("path_cached_files", "Files cached at and under the path.", p.CachedFiles)
	s.add("path_pinned_bytes", "Bytes pinned at and under the path.", p.PinnedBytes)
}
