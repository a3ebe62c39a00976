// Precompiled with common_headers.h for unit tests.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
