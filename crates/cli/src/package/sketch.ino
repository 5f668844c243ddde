// Runs the model on stored inputs, and says whether this board gives the right results.
// For your own inputs, call @model_run as the header describes.
#include <@model.h>

static @model_arena_t arena;

void setup() {
  Serial.begin(115200);
  while (!Serial) {}
  const int verdict = @model_self_test_on(&arena);
  if (verdict == 0) {
    Serial.println("The self-test passes.");
  } else {
    Serial.print("The self-test fails with ");
    Serial.println(verdict);
  }
}

void loop() {}
