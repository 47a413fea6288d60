package proc

import "github.com/prometheus/procfs"

// SysctlIs tells whether a kernel setting, such as user.max_user_namespaces, exists and has that value.
func SysctlIs(name string, value int) bool {
	files, err := procfs.NewDefaultFS()
	if err != nil {
		return false
	}
	values, err := files.SysctlInts(name)
	return err == nil && len(values) == 1 && values[0] == value
}
