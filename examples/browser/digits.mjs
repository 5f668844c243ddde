const PAGE_BYTES = 65536;

/** Takes the bytes of digits.wasm and digits.bin, and gives a function from 64 pixels to ten probabilities. */
export async function loadModel(code, weights) {
    const { memory, digits, digits_attach } = (await WebAssembly.instantiate(code)).instance.exports;
    // New pages are aligned enough for anything, and nothing in the module uses them.
    const allocate = (bytes) => memory.grow(Math.ceil(bytes / PAGE_BYTES)) * PAGE_BYTES;
    const [file, input, output] = [weights.byteLength, 64 * 4, 10 * 4].map(allocate);

    new Uint8Array(memory.buffer).set(new Uint8Array(weights), file);
    if (!digits_attach(file, weights.byteLength)) throw new Error("digits.bin is from another compilation");

    return (pixels) => {
        new Float32Array(memory.buffer, input, 64).set(pixels);
        const status = digits(input, output);
        if (status !== 0) throw new Error(`the model gave status ${status}`);
        return Array.from(new Float32Array(memory.buffer, output, 10));
    };
}
