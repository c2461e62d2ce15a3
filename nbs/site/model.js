// An exported CMLM, run by ONNX Runtime in the page.
const here = (path) => new URL(path, import.meta.url).href;

export async function fetched(path) {
  const response = await fetch(here(path));
  if (!response.ok) throw new Error(`${path}: ${response.status}`);
  return response;
}

export class Model {
  static async load(name) {
    const [runtime, about, weights] = await Promise.all([
      import(here("../site_libs/onnxruntime-web/ort.wasm.bundle.min.mjs")),
      fetched(`models/${name}/export.json`).then((response) => response.json()),
      fetched(`models/${name}/model.onnx`).then((response) => response.arrayBuffer()),
    ]);
    runtime.env.wasm.numThreads = 1; // more would need headers that a static host does not send
    // At a lower level, the runtime warns of the graph's optional input.
    const session = await runtime.InferenceSession.create(weights, { logSeverityLevel: 3 });
    return Object.assign(new Model(), { runtime, session, ratio: about.about.length_ratio, limit: about.max_tokens });
  }

  /** One sentence's ids, to the translation's ids, their probabilities, and the time that it took. */
  async translate(source) {
    const { Tensor } = this.runtime;
    const started = performance.now();
    const output = await this.session.run({
      source: new Tensor("int64", BigInt64Array.from(source, BigInt), [1, source.length]),
      ratio: new Tensor("float32", [this.ratio], [1]),
      candidates: new Tensor("int64", BigInt64Array.of(5n), [1]),
    });
    const milliseconds = performance.now() - started;
    const ids = Array.from(output.ids.data, Number).filter(Boolean); // 0 is padding
    return { ids, probabilities: ids.map((_, at) => Math.exp(output.log_probs.data[at])), milliseconds };
  }
}
