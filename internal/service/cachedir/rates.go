package cachedir

import "path/filepath"

const ratesName = "rates"

// Rates has the rate in bytes a second at which each network mount was last read, by its mount point.
// A job that finds everything cached needs it to tell what it has saved.
type Rates map[string]float64

// ReadRates takes a file that is missing or damaged for an empty one.
func ReadRates(dir string) Rates {
	var rates Rates
	if readJSON(filepath.Join(dir, ratesName), &rates) != nil || rates == nil || len(rates) > maxOrigins {
		return Rates{}
	}
	return rates
}

// Save replaces the file.
func (r Rates) Save(dir string) error { return writeJSON(filepath.Join(dir, ratesName), r) }
