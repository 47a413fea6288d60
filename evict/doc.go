// Package evict decides what a full cache admits, and what it drops for it.
//
// Training reads every file once an epoch. When the dataset is larger than the cache, LRU drops
// each file shortly before its next use, while a cache that simply keeps what it has hits as often
// as any can. So a newcomer has to earn its place: it displaces the least recently used item only
// if that has been idle since before the newcomer's previous two misses. Files of one dataset
// never do that to each other, and a one-off scan displaces nothing; a dataset that has replaced
// another gets in on its third pass. Items that no live mount has used go at once.
//
// Time here is the order of calls, so an epoch may take any number of hours. The package does no
// I/O and no locking.
package evict
