// Prints the actions of an exported policy whose only input is a float `observation`.
//   node act.mjs model.onnx '[[0.01, 0.0, 0.03, 0.1], [0.0, 0.2, -0.1, -0.4]]'
import { readFile } from "node:fs/promises";
import * as ort from "onnxruntime-web";

const [path, json] = process.argv.slice(2);
const rows = JSON.parse(json);

ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(await readFile(path));
const observation = new ort.Tensor("float32", rows.flat(), [rows.length, rows[0].length]);
const { action, valid } = await session.run({ observation });

// Discrete actions are int64, which JavaScript holds as BigInt.
console.log(JSON.stringify({ action: Array.from(action.data, Number), valid: Array.from(valid.data) }));
