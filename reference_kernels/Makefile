# Builds the kernel library and the traffic simulator. For example: make ARCHS="86 120" PTX=86
ARCHS ?= 80 89 90 100
PTX ?= 80 100
NVCC ?= nvcc
BUILD ?= build

GENCODE := $(foreach sm,$(ARCHS),-gencode=arch=compute_$(sm),code=sm_$(sm)) \
           $(foreach sm,$(PTX),-gencode=arch=compute_$(sm),code=compute_$(sm))
COMPILE := $(NVCC) -std=c++17 -O2 -Xcompiler=-fPIC,-Wall $(GENCODE)
# Without --no-device-link, nvcc adds an sm_75 cubin that holds no kernels.
LINK := $(NVCC) --no-device-link

.PHONY: all clean FORCE
.DELETE_ON_ERROR:

all: $(BUILD)/libkernels.so $(BUILD)/traffic

$(BUILD)/libkernels.so: $(patsubst %,$(BUILD)/%.o,row_sums gemm softmax topk)
	$(LINK) -shared -o $@ $^

$(BUILD)/traffic: $(BUILD)/traffic.o
	$(LINK) -o $@ $^

$(BUILD)/%.o: cuda/%.cu cuda/common.cuh $(BUILD)/command
	$(COMPILE) -c -o $@ $<

# Rewritten only when the command changes, so that another arch list rebuilds everything.
$(BUILD)/command: FORCE
	@mkdir -p $(BUILD)
	@echo '$(COMPILE)' | cmp -s - $@ || echo '$(COMPILE)' > $@

clean:
	rm -rf $(BUILD)
