// Command probe describes one release of k8s.io/api: its kinds, its messages and samples of each.
// This file finds them by reflection. It stops at any shape that the Rust side cannot read.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// The generator adds a file that registers the release's API groups here.
var groups runtime.SchemeBuilder

// Messages that JSON shows as something other than an object of their fields.
var wrappers = map[string]string{
	"meta/v1.Time":         "time",
	"meta/v1.MicroTime":    "microtime",
	"meta/v1.FieldsV1":     "json",
	"runtime.RawExtension": "json",
	"resource.Quantity":    "quantity",
	"intstr.IntOrString":   "intorstring",
}

var typeMeta = reflect.TypeFor[metav1.TypeMeta]()

type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

func nameOf(t reflect.Type) string {
	path := t.PkgPath()
	for _, prefix := range []string{"k8s.io/api/", "k8s.io/apimachinery/pkg/", "apis/", "api/", "util/"} {
		path = strings.TrimPrefix(path, prefix)
	}
	return path + "." + t.Name()
}

// isClaimTemplates marks the one field whose items get apiVersion and kind from the API server's
// conversion code. JSON shows them, and protobuf has no place for them.
func isClaimTemplates(owner reflect.Type, field reflect.StructField) bool {
	return owner.Name() == "StatefulSetSpec" && field.Name == "VolumeClaimTemplates"
}

type schema struct {
	types  map[string]reflect.Type
	fields map[string][]string
}

// element names the type of a single value. Wire types follow from it: some Go tags state wrong ones.
func (s schema) element(t reflect.Type) string {
	pointer := reflect.PointerTo(t)
	switch kind := t.Kind(); {
	case wrappers[nameOf(t)] != "":
		return wrappers[nameOf(t)]
	case pointer.Implements(reflect.TypeFor[json.Marshaler]()):
		// Its JSON is whatever its own code makes it.
	case kind == reflect.String, kind == reflect.Bool, kind == reflect.Int32, kind == reflect.Int64:
		return kind.String()
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return "bytes"
	case kind == reflect.Slice && t.Elem().Kind() == reflect.String && pointer.Implements(reflect.TypeFor[message]()):
		return "strings"
	case kind == reflect.Struct:
		s.describe(t)
		return nameOf(t)
	}
	log.Fatalf("no rule for the type %v", t)
	return ""
}

func (s schema) fieldType(t reflect.Type) string {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return "*" + s.element(t.Elem())
	case kind == reflect.Map && t.Key().Kind() == reflect.String:
		return "{}" + s.element(t.Elem())
	case kind == reflect.Slice && t.Elem().Kind() != reflect.Uint8 && !reflect.PointerTo(t).Implements(reflect.TypeFor[message]()):
		return "[]" + s.element(t.Elem())
	}
	return s.element(t)
}

func (s schema) fieldLine(owner reflect.Type, field reflect.StructField) string {
	tag := strings.Split(field.Tag.Get("protobuf")+",", ",")
	number, err := strconv.Atoi(tag[1])
	options := strings.Split(field.Tag.Get("json"), ",")
	name, kind := options[0], s.fieldType(field.Type)
	if err != nil || name == "-" {
		log.Fatalf("%v.%s is missing from one encoding", owner, field.Name)
	}
	var flags string
	for _, option := range options[1:] {
		switch {
		case option == "omitempty", option == "omitzero" && (kind == "time" || kind[0] == '*'):
			flags += " " + option
		case option != "inline" && option != "":
			log.Fatalf("%v.%s: no rule for the option %q", owner, field.Name, option)
		}
	}
	if name == "" {
		name = field.Name
		if field.Anonymous {
			flags = " inline"
		}
	}
	if isClaimTemplates(owner, field) {
		flags += " typed=v1,PersistentVolumeClaim"
	}
	return fmt.Sprintf(" %2d %s %s%s", number, name, kind, flags)
}

func (s schema) describe(t reflect.Type) {
	name := nameOf(t)
	if s.types[name] != nil {
		return
	}
	s.types[name] = t
	lines := []string{}
	for field := range t.Fields() {
		if field.Type != typeMeta {
			lines = append(lines, s.fieldLine(t, field))
		}
	}
	s.fields[name] = lines
}

// checkNumber guards a field number that the Rust side takes for granted.
func checkNumber(t reflect.Type, name, number string) {
	if field, ok := t.FieldByName(name); ok && strings.Split(field.Tag.Get("protobuf")+",", ",")[1] != number {
		log.Fatalf("%v.%s is not field %s", t, name, number)
	}
}

func main() {
	scheme := runtime.NewScheme()
	if err := groups.AddToScheme(scheme); err != nil {
		log.Fatal(err)
	}
	scheme.AddKnownTypes(metav1.SchemeGroupVersion, &metav1.PartialObjectMetadata{})
	s := schema{map[string]reflect.Type{}, map[string][]string{}}
	var kinds, samples []string
	for gvk, t := range scheme.AllKnownTypes() {
		if _, isList := t.FieldByName("Items"); isList {
			checkNumber(t, "ListMeta", "1")
			checkNumber(t, "Items", "2")
			continue
		}
		_, isObject := t.FieldByName("ObjectMeta")
		if isObject || gvk.Kind == "Status" && gvk.Group == "" {
			s.describe(t)
			kinds = append(kinds, fmt.Sprintf("kind %s %s %s", gvk.GroupVersion(), gvk.Kind, nameOf(t)))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.types)) {
		samples = append(samples, samplesOf(s.types[name])...)
	}
	report := map[string]any{"Kinds": kinds, "Messages": s.fields, "Samples": samples}
	if err := json.NewEncoder(os.Stdout).Encode(report); err != nil {
		log.Fatal(err)
	}
}
