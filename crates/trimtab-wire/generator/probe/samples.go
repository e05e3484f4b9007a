// This file fills messages with seeded values and encodes them both ways, with Go's own encoders.

package main

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"log"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// A style says how to fill a message.
type style struct {
	present float64 // the chance that a pointer, slice or map is not nil
	nonzero float64 // the chance that a scalar is not zero
}

// Everything absent, everything present but zero, everything set, and two mixtures.
var styles = []style{{0, 0}, {1, 0}, {1, 1}, {0.5, 0.7}, {0.7, 0.4}}

// Each message has samples of its own, so those inside another are kept thin.
var nested = style{0.1, 0.3}

const maxDepth = 3

// seeded gives each field a generator of its own, so that a field added in one release leaves the
// others' values alone, and releases share most of their samples.
func seeded(path string) *rand.Rand {
	hash := fnv.New64a()
	hash.Write([]byte(path))
	return rand.New(rand.NewPCG(hash.Sum64(), 1))
}

func pick[T any](rng *rand.Rand, choices ...T) T {
	return choices[rng.IntN(len(choices))]
}

func text(rng *rand.Rand) string {
	if rng.IntN(12) == 0 {
		return pick(rng, "\"q\"\\\n<&>", "é☃\u2028😀", "\x00\x7f", "a\xffb", "\xe2\x98", "\xf0\x9f\x98z\xed\xa0\x80")
	}
	return string(rune('a' + rng.IntN(26)))
}

func instant(rng *rand.Rand) time.Time {
	seconds := pick(rng, 0, -1, 951782400, 1709251199, 4107542400, 253402300799, -62135596799, rng.Int64N(1<<32))
	return time.Unix(seconds, pick[int64](rng, 0, 1000, 123456789))
}

// scalar returns a value other than zero for a type that has no parts to fill, and else nil.
func scalar(rng *rand.Rand, t reflect.Type) any {
	document := pick(rng, `{"f:a":{".":{}}}`, `{"n":[1,-2.5,null,"\u00e9"]}`, `"s"`)
	switch reflect.Zero(t).Interface().(type) {
	case metav1.Time:
		return metav1.NewTime(instant(rng))
	case metav1.MicroTime:
		return metav1.NewMicroTime(instant(rng))
	case resource.Quantity:
		return resource.MustParse(pick(rng, "100m", "1.5Gi", "12e6", "-3"))
	case intstr.IntOrString:
		return pick(rng, intstr.FromInt32(-7), intstr.FromInt32(8080), intstr.FromString("25%"), intstr.FromString(""))
	case runtime.RawExtension:
		return runtime.RawExtension{Raw: []byte(document)}
	case metav1.FieldsV1:
		var fields metav1.FieldsV1
		must(fields.UnmarshalJSON([]byte(`{"f:a":{".":{}}}`)))
		return fields
	case []byte:
		return []byte(text(rng) + pick(rng, "", "\xfb", "\xff\xfe"))
	}
	switch t.Kind() {
	case reflect.String:
		return text(rng)
	case reflect.Bool:
		return true
	case reflect.Int32:
		return pick(rng, 1+rng.Int32N(300), 1+rng.Int32N(9), -1, math.MinInt32, math.MaxInt32)
	case reflect.Int64:
		return pick(rng, 1+rng.Int64N(300), 1+rng.Int64N(9), -1, math.MinInt64, math.MaxInt64)
	}
	return nil
}

func fill(value reflect.Value, path string, how style, depth int) {
	rng, t := seeded(path), value.Type()
	if set := scalar(rng, t); set != nil {
		if rng.Float64() < how.nonzero {
			value.Set(reflect.ValueOf(set).Convert(t))
		}
		return
	}
	if t.Kind() == reflect.Struct {
		fillStruct(value, path, how, depth)
		return
	}
	if depth > maxDepth || rng.Float64() >= how.present {
		return
	}
	for i := range 1 + rng.IntN(2) {
		item := reflect.New(t.Elem())
		fill(item.Elem(), fmt.Sprint(path, i), how, depth)
		switch t.Kind() {
		case reflect.Pointer:
			value.Set(item)
		case reflect.Slice:
			value.Set(reflect.Append(value, item.Elem()))
		default:
			if value.IsNil() {
				value.Set(reflect.MakeMap(t))
			}
			value.SetMapIndex(reflect.ValueOf(fmt.Sprint(text(rng), i)).Convert(t.Key()), item.Elem())
		}
	}
}

func fillStruct(value reflect.Value, path string, how style, depth int) {
	if depth > 0 && how.present > 0 {
		how = nested
	}
	for field, part := range value.Fields() {
		if field.Type != typeMeta {
			fill(part, path+"."+field.Name, how, depth+1)
		}
	}
}

// convert does what the API server's conversion does between storage and a reply.
func convert(value reflect.Value) {
	if value = reflect.Indirect(value); value.Kind() != reflect.Struct {
		return
	}
	for field, part := range value.Fields() {
		if isClaimTemplates(value.Type(), field) {
			for _, claim := range part.Seq2() {
				claim.FieldByName("TypeMeta").Set(reflect.ValueOf(metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}))
			}
		} else if field.Name == "Spec" {
			convert(part)
		}
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// samplesOf returns lines of a message's name, its protobuf in hexadecimal, and its JSON.
func samplesOf(t reflect.Type) (lines []string) {
	for i, how := range styles {
		filled, served := reflect.New(t), reflect.New(t)
		fill(filled.Elem(), fmt.Sprint(t.Name(), i), how, 0)
		// The server replies with what it has read back from storage, which is protobuf.
		stored, err := filled.Interface().(message).Marshal()
		must(err)
		must(served.Interface().(message).Unmarshal(stored))
		convert(served)
		protobuf, err := served.Interface().(message).Marshal()
		must(err)
		document, err := json.Marshal(served.Interface())
		must(err)
		if line := fmt.Sprintf("%s %x %s", nameOf(t), protobuf, document); !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines
}
