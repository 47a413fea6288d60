package job

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"stagefs/internal/cli/config"
	"stagefs/internal/service/control"
)

// maxMembers is far more nodes than any job has.
const maxMembers = 1 << 16

// planSharing works out this node's part in --share. If it has none, the job runs as without it.
func (p *plan) planSharing() {
	if !p.Settings.Share.On {
		return
	}
	var err error
	p.share, err = p.shareSpec()
	if err != nil {
		p.warn(fmt.Sprint("nothing is shared between nodes: ", err))
	}
}

func (p *plan) shareSpec() (*control.ShareSpec, error) {
	spec, err := membership(os.Getenv)
	switch {
	case err != nil:
		return nil, err
	case spec.Size == 1:
		return nil, errors.New("the job has only one")
	case !p.hasTrees() && !slices.ContainsFunc(slices.Concat(p.wanted, p.files), func(origin config.Origin) bool { return origin.ReadOnly }):
		return nil, errors.New("no origin is read-only. Add :ro or :static to those that the job only reads")
	case p.Settings.Share.Dir == "":
		return nil, errors.New("there is no home directory to meet in. Name a directory that every node can write with --share-dir")
	}
	spec.Dir = control.Path(p.Settings.Share.Dir)
	spec.Address, err = shareAddress(p.Settings.Share.Interface, net.ParseIP(os.Getenv("SLURM_LAUNCH_NODE_IPADDR")))
	if err != nil {
		return nil, err
	}
	return &spec, nil
}

// shareOfFile is the sharing of an origin that is a single file, or nil.
func (p *plan) shareOfFile(path string) *control.ShareSpec {
	if p.share == nil {
		return nil
	}
	spec := *p.share
	spec.Only = control.Path(filepath.Base(path))
	return &spec
}

// membership reads the job's name, this node's rank and the number of nodes from the environment.
func membership(getenv func(string) string) (spec control.ShareSpec, err error) {
	var rankVariable, sizeVariable string
	switch {
	case getenv("STAGEFS_SHARE_ID") != "":
		rankVariable, sizeVariable = "STAGEFS_SHARE_RANK", "STAGEFS_SHARE_SIZE"
		spec.Job = "named/" + getenv("STAGEFS_SHARE_ID")
	case getenv("SLURM_JOB_ID") != "" && getenv("SLURM_STEP_NUM_NODES") != "":
		rankVariable, sizeVariable = "SLURM_NODEID", "SLURM_STEP_NUM_NODES"
		// Clusters can have a home directory in common, and a job that is requeued keeps its id.
		words := []string{"slurm", getenv("SLURM_CLUSTER_NAME"), getenv("SLURM_JOB_ID"), getenv("SLURM_RESTART_COUNT"), getenv("SLURM_STEP_ID")}
		spec.Job = strings.Join(words, "/")
	default:
		return spec, errors.New("this is not a job step. Start stagefs with srun, or set STAGEFS_SHARE_ID, STAGEFS_SHARE_RANK and STAGEFS_SHARE_SIZE")
	}
	spec.Size, err = strconv.Atoi(getenv(sizeVariable))
	if err != nil || spec.Size < 1 || spec.Size > maxMembers {
		return spec, fmt.Errorf("%s is %q. Set it to the number of nodes, from 1 to %d", sizeVariable, getenv(sizeVariable), maxMembers)
	}
	spec.Rank, err = strconv.Atoi(getenv(rankVariable))
	if err != nil || spec.Rank < 0 || spec.Rank >= spec.Size {
		return spec, fmt.Errorf("%s is %q. Set it to this node's number, from 0 to %d", rankVariable, getenv(rankVariable), spec.Size-1)
	}
	return spec, nil
}

// shareAddress picks the address to listen on: one of the named interface, or with no name one of
// any. The network that the job was launched from comes first, then IPv4, and loopback comes last.
func shareAddress(name string, launcher net.IP) (string, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return "", fmt.Errorf("cannot list the network interfaces: %w", err)
	}
	var networks []*net.IPNet
	for _, candidate := range interfaces {
		isUp := candidate.Flags&net.FlagUp != 0
		isWanted := name == "" || candidate.Name == name
		if !isUp || !isWanted {
			continue
		}
		addresses, _ := candidate.Addrs()
		for _, address := range addresses {
			network, ok := address.(*net.IPNet)
			if ok && !network.IP.IsLinkLocalUnicast() {
				networks = append(networks, network)
			}
		}
	}
	switch {
	case len(networks) == 0 && name != "":
		return "", fmt.Errorf("no interface %q is up with an address. Give --share-interface one that `ip address` shows", name)
	case len(networks) == 0:
		return "", errors.New("no network interface is up with an address")
	}
	best := slices.MinFunc(networks, func(a, b *net.IPNet) int { return preference(a, launcher) - preference(b, launcher) })
	return best.IP.String(), nil
}

// preference is lower for a network that the other nodes are more likely to reach.
func preference(network *net.IPNet, launcher net.IP) int {
	switch {
	case network.IP.IsLoopback() && network.IP.To4() == nil:
		return 4
	case network.IP.IsLoopback():
		return 3
	case network.Contains(launcher):
		return 0
	case network.IP.To4() != nil:
		return 1
	}
	return 2
}
