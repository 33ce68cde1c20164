#pragma once

#include "ebb/nn/activations.h"
#include "ebb/nn/embedding_bag.h"
#include "ebb/nn/functional.h"
#include "ebb/nn/init.h"
#include "ebb/nn/layers.h"
#include "ebb/nn/module.h"
#include "ebb/nn/onnx.h"
#include "ebb/nn/recurrent.h"
#include "ebb/nn/spatial.h"
#include "ebb/nn/transformer.h"
#include "ebb/nn/utils.h"
