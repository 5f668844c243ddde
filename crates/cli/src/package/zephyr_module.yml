name: @model
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig
samples:
  - samples
