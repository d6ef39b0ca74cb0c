// Json parses a JSON file for each line of input, by a direct call that the compiler may inline.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
)

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var settings map[string]any
		text, _ := os.ReadFile(lines.Text())
		if json.Unmarshal(text, &settings) == nil {
			fmt.Println("ok")
		} else {
			fmt.Println("failed")
		}
	}
}
