//go:build cgo

package cstdio

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unsafe"
)

//go:linkname cgocall runtime.cgocall
func cgocall(function uintptr, argument unsafe.Pointer) int32

// The runtime makes this many calls to C as it starts.
const runtimeCalls = 1

// Flush calls fflush(NULL), if the program has called any C code.
func Flush() {
	if runtime.NumCgoCall() <= runtimeCalls {
		return
	}
	maps, _ := os.ReadFile("/proc/self/maps") // without it there is nothing to be done
	executable, _ := os.Executable()
	for line := range strings.Lines(string(maps)) {
		var start, end, offset uintptr
		var permissions string
		_, err := fmt.Sscanf(line, "%x-%x %s %x", &start, &end, &permissions, &offset)
		_, path, _ := strings.Cut(strings.TrimSpace(line), " /")
		path = "/" + path
		// The file of a mapping that is "(deleted)" is not found under that name, so a
		// library that was upgraded meanwhile is not mistaken for the one in memory.
		if err != nil || offset != 0 || (path != executable && !isLibc(filepath.Base(path))) {
			continue
		}
		if address := find("fflush", path, start); address != 0 {
			cgocall(address, nil)
			return
		}
	}
}

func isLibc(name string) bool {
	return strings.HasPrefix(name, "libc.so") || strings.HasPrefix(name, "libc-") || strings.HasPrefix(name, "ld-musl")
}

// find returns the address of a function in a file that is mapped at start, or 0.
func find(function, path string, start uintptr) uintptr {
	file, err := elf.Open(path)
	if err != nil {
		return 0
	}
	defer func() { _ = file.Close() }()
	symbols, _ := file.DynamicSymbols()
	if needs, _ := file.ImportedLibraries(); len(needs) == 0 {
		static, _ := file.Symbols() // a static program has the C library in itself
		symbols = append(symbols, static...)
	}
	at := slices.IndexFunc(symbols, func(s elf.Symbol) bool {
		return s.Name == function && s.Section != elf.SHN_UNDEF && elf.ST_TYPE(s.Info) == elf.STT_FUNC
	})
	first := slices.IndexFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_LOAD })
	if at < 0 || first < 0 {
		return 0
	}
	return start + uintptr(symbols[at].Value-file.Progs[first].Vaddr)
}
