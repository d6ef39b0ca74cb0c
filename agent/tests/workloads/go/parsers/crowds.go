package main

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"gopkg.in/yaml.v3"
)

const goroutines = 64

var crowds = map[string]func(path string) error{"recurse": recurse, "hammer": hammer}

func together(work func(number int) error) error {
	var group sync.WaitGroup
	failures := make([]error, goroutines)
	for number := range goroutines {
		group.Go(func() { failures[number] = work(number) })
	}
	group.Wait()
	return errors.Join(failures...)
}

// countdown calls the parser again from inside it, until the goroutine's stack has moved often.
type countdown struct {
	left   int
	inside func()
}

func (c *countdown) UnmarshalYAML(*yaml.Node) error {
	c.inside()
	if c.left == 0 {
		return nil
	}
	return yaml.Unmarshal([]byte("again"), &countdown{c.left - 1, func() {}})
}

// recurse has every goroutine inside the parser at once. They get there one at a time, so that
// none waits for a CPU between its load and its parse.
func recurse(path string) error {
	var turn sync.Mutex
	var arrivals sync.WaitGroup
	arrivals.Add(goroutines)
	return together(func(int) error {
		turn.Lock()
		text, _ := os.ReadFile(path)
		return yaml.Unmarshal(text, &countdown{50, func() {
			turn.Unlock()
			arrivals.Done()
			arrivals.Wait()
		}})
	})
}

// hammer makes over 100,000 parses, some of them of the file, and checks each result.
func hammer(path string) error {
	return together(func(number int) error {
		for round := range 1563 {
			text, want, got := fmt.Appendf(nil, "%d", number*round), number*round, -1
			if round%100 == 0 {
				text, _ = os.ReadFile(path)
				want = 42
			}
			if err := yaml.Unmarshal(text, &got); err != nil || got != want {
				return fmt.Errorf("%d in place of %d: %w", got, want, err)
			}
		}
		return nil
	})
}
