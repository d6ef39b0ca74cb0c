// Minimal parses a YAML file for each line of input. Any Go from 1.19 builds it.
package main

import (
	"bufio"
	"fmt"
	"os"

	"gopkg.in/yaml.v3"
)

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var settings map[string]any
		text, _ := os.ReadFile(lines.Text())
		if yaml.Unmarshal(text, &settings) == nil {
			fmt.Println("ok")
		} else {
			fmt.Println("failed")
		}
	}
}
