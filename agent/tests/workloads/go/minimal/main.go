// Minimal parses a YAML file for each line of input. A line that starts with "exec " replaces the
// program with that shell command. Any Go from 1.19 builds it.
package main

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"syscall"

	"gopkg.in/yaml.v3"
)

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "exec ") {
			panic(syscall.Exec("/bin/sh", []string{"sh", "-ec", lines.Text()[len("exec "):]}, os.Environ()))
		}
		var settings map[string]any
		text, _ := os.ReadFile(lines.Text())
		if yaml.Unmarshal(text, &settings) == nil {
			fmt.Println("ok")
		} else {
			fmt.Println("failed")
		}
	}
}
