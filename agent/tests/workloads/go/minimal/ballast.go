//go:build ballast

package main

var ballast = [100 << 20]byte{1}

func init() { ballast[len(ballast)-1] = ballast[0] }
