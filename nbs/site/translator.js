// The package's Translator, for a one-pass model that ONNX Runtime runs in the page.
import { TextPath } from "./running_text.js";

const here = (path) => new URL(path, import.meta.url).href;

export async function fetched(path) {
  const response = await fetch(here(path));
  if (!response.ok) throw new Error(`${path}: ${response.status}`);
  return response;
}

let splitter;
/** The sentencex library's `segment`. It is large, so it is fetched only for a text that needs it. */
function loadSegment() {
  return (splitter ??= import(here("../site_libs/sentencex-wasm/sentencex_wasm.js")).then(async (library) => {
    await library.default();
    return library.segment;
  }));
}

export class Translator {
  static async load(name, tokenizer) {
    const [runtime, about, weights] = await Promise.all([
      import(here("../site_libs/onnxruntime-web/ort.wasm.bundle.min.mjs")),
      fetched(`models/${name}/about.json`).then((response) => response.json()),
      fetched(`models/${name}/model.onnx`).then((response) => response.arrayBuffer()),
    ]);
    runtime.env.wasm.numThreads = 1; // more would need headers that a static host does not send
    const session = await runtime.InferenceSession.create(weights);
    const path = new TextPath(tokenizer, about, loadSegment);
    return Object.assign(new Translator(), { runtime, session, about, tokenizer, path });
  }

  /** One sentence's ids, to the translation's ids and, from a CMLM, their log-probabilities. */
  async #generate(source) {
    const { Tensor } = this.runtime;
    const isCmlm = this.session.outputNames.includes("log_probs");
    const output = await this.session.run({
      source: new Tensor("int64", BigInt64Array.from(source, BigInt), [1, source.length]),
      ratio: new Tensor("float32", [this.about.length_ratio], [1]),
      candidates: new Tensor("int64", BigInt64Array.of(5n), [1]),
      ...(isCmlm && { length_weight: new Tensor("float32", [this.about.length_weight], [1]) }),
    });
    return { ids: Array.from(output.ids.data, Number).filter(Boolean), logProbs: output.log_probs?.data }; // 0 is padding
  }

  /** The `line` that Python gives for a text, and a CMLM's `tokens` before any is dropped. */
  async translate(text) {
    const pieces = await this.path.pieces(text);
    const written = [];
    const tokens = [];
    for (const piece of pieces) {
      const { ids, logProbs } = piece.source ? await this.#generate(piece.ids) : { ids: [] };
      const repeats = this.tokenizer.repeats(ids, piece.ids ?? []);
      written.push(piece.source ? this.path.finish(piece, this.tokenizer.decode(ids.filter((_, at) => !repeats[at]))) : "");
      for (const [at, own] of logProbs ? this.tokenizer.texts(ids).entries() : []) {
        const shown = this.tokenizer.isPlaceholder(own) ? (piece.hidden.find((span) => span.standIn === own)?.text ?? "") : own;
        tokens.push({ text: shown, probability: Math.exp(logProbs[at]), isRepeat: repeats[at] });
      }
    }
    return { line: this.path.join(pieces, written), tokens };
  }
}
