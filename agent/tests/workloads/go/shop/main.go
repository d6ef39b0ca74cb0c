// Shop is the demo's service. It follows its file, and `refresh` there makes it read the file again
// at that interval. Each such reload builds a price list and forgets to drop the old one.
package main

import (
	"bytes"
	"log"
	_ "net/http/pprof"
	"os"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/spf13/viper"
)

var priceLists [][]byte

var draft []byte

func buildPriceList() {
	for i := 0; i < 16; i++ {
		draft = bytes.Repeat([]byte{1}, 768<<10)
	}
	priceLists = append(priceLists, bytes.Clone(draft))
}

func main() {
	viper.SetConfigFile(os.Args[1])
	if err := viper.ReadInConfig(); err != nil {
		log.Fatal(err)
	}
	priceLists = append(priceLists, bytes.Repeat([]byte{1}, 24<<20))
	intervals := make(chan time.Duration)
	viper.OnConfigChange(func(fsnotify.Event) { intervals <- viper.GetDuration("refresh") })
	viper.WatchConfig()
	var refreshes <-chan time.Time
	for {
		select {
		case interval := <-intervals:
			refreshes = time.Tick(interval)
		case <-refreshes:
			fresh := viper.New()
			fresh.SetConfigFile(os.Args[1])
			if fresh.ReadInConfig() == nil {
				buildPriceList()
			}
		}
	}
}
