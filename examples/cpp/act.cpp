// Runs a policy from `rlrun export --probabilities` on one observation: act policy.onnx 0.1 0.0 -0.2 0.3
// For a Box observation and a Discrete action. docs/guide/evaluation.md has the link command.
#include <onnxruntime_cxx_api.h>

#include <iostream>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
    if (argc < 3) {
        std::cerr << "usage: act POLICY.onnx NUMBER...\n";
        return 2;
    }
    std::vector<float> obs;
    for (int i = 2; i < argc; ++i) obs.push_back(std::stof(argv[i]));

    Ort::Env runtime;
    Ort::Session session(runtime, argv[1], Ort::SessionOptions{});
    const int64_t shape[] = {1, static_cast<int64_t>(obs.size())};
    auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    auto input = Ort::Value::CreateTensor<float>(memory, obs.data(), obs.size(), shape, 2);
    const char* inputs[] = {"obs"};
    const char* outputs[] = {"action", "probabilities"};
    auto results = session.Run(Ort::RunOptions{}, inputs, &input, 1, outputs, 2);

    if (results[0].GetTensorTypeAndShapeInfo().GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) {
        std::cerr << "This policy's action is a Box: read it with GetTensorData<float>().\n";
        return 2;
    }
    std::cout << "action " << results[0].GetTensorData<int64_t>()[0] << ", probabilities";
    const size_t choices = results[1].GetTensorTypeAndShapeInfo().GetElementCount();
    for (size_t i = 0; i < choices; ++i) std::cout << ' ' << results[1].GetTensorData<float>()[i];
    std::cout << '\n';
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
