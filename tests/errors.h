#pragma once

#include <gmock/gmock.h>

#include "ebb/error.h"

/// Expects an ebb::Error whose message contains `text`.
#define EXPECT_ERROR(statement, text) \
  EXPECT_THAT([&] { statement; }, testing::ThrowsMessage<ebb::Error>(testing::HasSubstr(text)))
