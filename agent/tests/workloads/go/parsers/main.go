// Parsers reads `HOW PATH` on each line of input, and parses the file in that way.
package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	burnt "github.com/BurntSushi/toml"
	goccy "github.com/goccy/go-yaml"
	koanfyaml "github.com/knadh/koanf/parsers/yaml"
	pelletier "github.com/pelletier/go-toml/v2"
	moved2 "go.yaml.in/yaml/v2"
	moved3 "go.yaml.in/yaml/v3"
	moved4 "go.yaml.in/yaml/v4"
	yaml2 "gopkg.in/yaml.v2"
	yaml3 "gopkg.in/yaml.v3"
	sigs "sigs.k8s.io/yaml"
)

type decoder interface{ Decode(any) error }

// koanf calls its parsers through an interface, so none is inlined.
var koanfParser interface {
	Unmarshal([]byte) (map[string]any, error)
} = koanfyaml.Parser()

var whole = map[string]func([]byte, any) error{
	"gopkg.in/yaml.v2":   yaml2.Unmarshal,
	"gopkg.in/yaml.v3":   yaml3.Unmarshal,
	"go.yaml.in/yaml/v2": moved2.Unmarshal,
	"go.yaml.in/yaml/v3": moved3.Unmarshal,
	"go.yaml.in/yaml/v4": func(text []byte, into any) error { return moved4.Unmarshal(text, into) },
	"goccy/go-yaml":      func(text []byte, into any) error { return goccy.Unmarshal(text, into) },
	"sigs.k8s.io/yaml":   func(text []byte, into any) error { return sigs.Unmarshal(text, into) },
	"pelletier/go-toml":  func(text []byte, into any) error { return pelletier.Unmarshal(text, into) },
	"BurntSushi/toml":    burnt.Unmarshal,
	"encoding/json":      json.Unmarshal,
	"koanf":              func(text []byte, _ any) error { _, err := koanfParser.Unmarshal(text); return err },
	"with-requests":      withRequests,
}

var streams = map[string]func(io.Reader) decoder{
	"stream:gopkg.in/yaml.v2":   func(in io.Reader) decoder { return yaml2.NewDecoder(in) },
	"stream:gopkg.in/yaml.v3":   func(in io.Reader) decoder { return yaml3.NewDecoder(in) },
	"stream:go.yaml.in/yaml/v2": func(in io.Reader) decoder { return moved2.NewDecoder(in) },
	"stream:go.yaml.in/yaml/v3": func(in io.Reader) decoder { return moved3.NewDecoder(in) },
	"stream:go.yaml.in/yaml/v4": func(in io.Reader) decoder { return moved4.NewDecoder(in) },
	"stream:goccy/go-yaml":      func(in io.Reader) decoder { return goccy.NewDecoder(in) },
}

// withRequests parses bad request bodies, on this goroutine and another, around the file.
func withRequests(text []byte, into any) error {
	body := []byte("a request: [that does not parse")
	done := make(chan error)
	go func() { done <- yaml3.NewDecoder(bytes.NewReader(body)).Decode(new(any)) }()
	<-done
	_ = yaml3.Unmarshal(body, new(any))
	err := yaml3.Unmarshal(text, into)
	_ = yaml3.NewDecoder(bytes.NewReader(body)).Decode(new(any))
	return err
}

func parse(how, path string) error {
	var settings map[string]any
	if unmarshal, ok := whole[how]; ok {
		text, _ := os.ReadFile(path)
		return unmarshal(text, &settings)
	}
	if crowd, ok := crowds[how]; ok {
		return crowd(path)
	}
	file, _ := os.Open(path)
	defer file.Close()
	for documents := streams[how](file); ; {
		if err := documents.Decode(&settings); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		how, path, _ := strings.Cut(lines.Text(), " ")
		if parse(how, path) == nil {
			fmt.Println("ok")
		} else {
			fmt.Println("failed")
		}
	}
}
