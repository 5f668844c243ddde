version: "1.0.0"
description: The model @model, compiled to C by kilnc
dependencies:
  idf: ">=5.0"
