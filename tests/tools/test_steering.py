"""Redirects from Go, whose goroutines have small stacks side by side, and which starts programs with vfork."""

POLICY = """
[meta]
extends = ["balanced"]

[[rule]]
id = "touch"
action = "redirect"
exe_basename = "touch"
redirect_to = { command = "sh", args = ["-c", "echo $1 ${#2}; exit 7", "sh", "{args}"] }

[[filesystem.redirect]]
globs = ["out"]
to = ".scratch"
"""
SOURCE = """
package main

import ("fmt"; "os"; "os/exec"; "strings"; "sync")

func main() {
    var group, neighbours sync.WaitGroup
    finished := make(chan bool)
    for n := 0; n < 500; n++ {
        neighbours.Add(1)
        go func(mark byte) {
            var canary [512]byte
            for i := range canary { canary[i] = mark }
            <-finished
            for _, each := range canary { if each != mark { panic("a stack was overwritten") } }
            neighbours.Done()
        }(byte(n))
    }
    for n := 0; n < 24; n++ {
        group.Add(1)
        go func(name string) {
            command := exec.Command("touch", name, strings.Repeat("x", 20000))
            out, _ := command.Output()
            fmt.Println(string(out) == name+" 20000\\n", command.ProcessState.ExitCode())
            group.Done()
        }(fmt.Sprint("made", n))
    }
    group.Wait()
    close(finished)
    neighbours.Wait()
    os.MkdirAll("out/a", 0o755)
    os.WriteFile("out/a/f", []byte("back"), 0o644)
    text, _ := os.ReadFile("out/a/f")
    fmt.Println(string(text))
}
"""


def test_from_go(box):
    box.write("main.go", SOURCE)
    built = box.bare("go build -o caller main.go")
    assert built.status == 0, built
    result = box.run("./caller", policy=POLICY)
    assert (result.status, result.out) == (0, "true 7\n" * 24 + "back\n"), result
    assert not list(box.workspace.glob("made*")) and not (box.workspace / "out").exists()
