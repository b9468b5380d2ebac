// Plays a policy from `rlrun export` on the observations that trained it, without Python.
// It needs C++17 and ONNX Runtime 1.18 or later.
//
//   rlrun::Policy policy("policy.onnx", observations);
//   policy.reset();  // at the start of each episode, for a policy with memory
//   game.play(policy.act({game.frame(), game.sensors()}));
#ifndef RLRUN_ONNX_HPP
#define RLRUN_ONNX_HPP

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstring>

#include "rlrun.hpp"

namespace rlrun {

class Policy {
 public:
  Policy(const std::string& path, const Observations& observations)
      : declared_(observations.arrays), session_(runtime_, path.c_str(), Ort::SessionOptions()) {
    for (std::size_t i = 0; i < session_.GetInputCount(); ++i) {
      names_.push_back(session_.GetInputNameAllocated(i, allocator_).get());
      const Ort::TypeInfo type = session_.GetInputTypeInfo(i);
      const auto tensor = type.GetTensorTypeAndShapeInfo();
      std::vector<std::int64_t> shape = tensor.GetShape();
      shape[0] = 1;
      inputs_.push_back(Ort::Value::CreateTensor(allocator_, shape.data(), shape.size(), tensor.GetElementType()));
    }
    has_memory_ = session_.GetOutputNameAllocated(session_.GetOutputCount() - 1, allocator_).get() ==
                  std::string("next_memory");
    for (const detail::Declared& array : declared_) places_.push_back(place_of(array, path));
    if (inputs_.size() != declared_.size() + has_memory_)
      throw std::invalid_argument("rlrun: " + path + " takes more arrays than were declared");
    reset();
  }

  // Clears the memory, if the policy has one.
  void reset() {
    if (!has_memory_) return;
    Ort::Value& memory = inputs_.back();
    std::fill_n(memory.GetTensorMutableData<float>(), memory.GetTensorTypeAndShapeInfo().GetElementCount(), 0.0f);
  }

  // The likeliest action, as Agent::act() gives one.
  template <class Action = int>
  std::vector<Action> act(const Arrays& observation) {
    detail::check(declared_, observation.given);
    for (std::size_t i = 0; i < declared_.size(); ++i) fill(inputs_[places_[i]], observation.given[i]);
    std::vector<const char*> names;
    for (const std::string& name : names_) names.push_back(name.c_str());
    const char* outputs[] = {"action", "next_memory"};
    auto results = session_.Run({}, names.data(), inputs_.data(), names.size(), outputs, 1 + has_memory_);
    if (has_memory_) inputs_.back() = std::move(results[1]);

    const Ort::Value& action = results[0];
    const std::size_t size = action.GetTensorTypeAndShapeInfo().GetElementCount();
    if (!holds_floats(action))
      return std::vector<Action>(action.GetTensorData<std::int64_t>(), action.GetTensorData<std::int64_t>() + size);
    if (!std::is_floating_point_v<Action>)
      throw std::logic_error("rlrun: the actions are ranges, so call act<float>()");
    return std::vector<Action>(action.GetTensorData<float>(), action.GetTensorData<float>() + size);
  }

 private:
  static bool holds_floats(const Ort::Value& tensor) {
    return tensor.GetTensorTypeAndShapeInfo().GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  }

  // The export takes doubles and masks as floats.
  static void fill(Ort::Value& input, const detail::Given& array) {
    const std::string& data = array.data;
    if (array.dtype == "float32" || !holds_floats(input)) {
      std::memcpy(input.GetTensorMutableRawData(), data.data(), data.size());
    } else if (array.dtype == "uint8") {
      std::copy(data.begin(), data.end(), input.GetTensorMutableData<float>());
    } else {
      std::vector<double> values(data.size() / sizeof(double));
      std::memcpy(values.data(), data.data(), data.size());
      std::copy(values.begin(), values.end(), input.GetTensorMutableData<float>());
    }
  }

  // An input has its array's name, with "obs." before it where the export uses that name for something else.
  std::size_t place_of(const detail::Declared& array, const std::string& path) const {
    const std::string name = array.name.empty() ? "obs" : array.name;
    auto found = std::find(names_.begin(), names_.end(), "obs." + name);
    if (found == names_.end()) found = std::find(names_.begin(), names_.end(), name);
    const std::size_t place = static_cast<std::size_t>(found - names_.begin());
    std::vector<std::int64_t> shape(array.shape.begin(), array.shape.end());
    shape.insert(shape.begin(), 1);
    const bool as_floats = array.dtype != "uint8" || name == "action_mask";
    if (found == names_.end() || inputs_[place].GetTensorTypeAndShapeInfo().GetShape() != shape ||
        holds_floats(inputs_[place]) != as_floats)
      throw std::invalid_argument("rlrun: " + path + " was not trained on " + detail::json(array));
    return place;
  }

  std::vector<detail::Declared> declared_;
  Ort::Env runtime_;
  Ort::Session session_;
  Ort::AllocatorWithDefaultOptions allocator_;
  std::vector<std::string> names_;
  std::vector<Ort::Value> inputs_;
  std::vector<std::size_t> places_;  // of each declared array among the inputs
  bool has_memory_ = false;
};

}  // namespace rlrun

#endif  // RLRUN_ONNX_HPP
