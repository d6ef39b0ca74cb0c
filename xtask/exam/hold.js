// Holds as many KiB of arrays as each line of input asks for, and makes some garbage.
"use strict";

/** @type {number[][]} */
const held = [];
/** @type {number[]} */
let garbage = [];

console.log("ready");
require("node:readline")
  .createInterface({ input: process.stdin })
  .on("line", (/** @type {string} */ line) => {
    const count = Math.floor(Number(line) / 16);
    while (held.length < count) held.push(new Array(2048).fill(0.5));
    held.length = count;
    for (let i = 0; i < 8; i++) garbage = new Array(2048).fill(garbage.length);
  });
