package main

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"stagefs/internal/service/control"
)

func readReference(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/reference.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestEveryCommandHasAnExampleAndIsInTheReferenceWithItsFlags(t *testing.T) {
	reference := readReference(t)
	mentions := func(word string) bool { return regexp.MustCompile("`" + word + "[ `]").MatchString(reference) }
	for _, cmd := range newRoot().Commands() {
		if cmd.Hidden {
			continue
		}
		if !strings.Contains(cmd.Example, "stagefs "+cmd.Name()) || !mentions(cmd.Name()) {
			t.Errorf("%s lacks an example, or is not in the reference", cmd.Name())
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden && !mentions("--"+flag.Name) {
				t.Errorf("--%s of %s is not in the reference", flag.Name, cmd.Name())
			}
		})
	}
}

func TestEveryJSONKeyIsInTheReference(t *testing.T) {
	reference := readReference(t)
	var check func(reflect.Type)
	check = func(typ reflect.Type) {
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice:
			check(typ.Elem())
		case reflect.Struct:
			for field := range typ.Fields() {
				if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); !strings.Contains(reference, "`"+key+"`") {
					t.Errorf("the key %q is not in the reference", key)
				}
				check(field.Type)
			}
		}
	}
	check(reflect.TypeFor[control.Status]())
}
