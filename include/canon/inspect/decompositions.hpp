// Eigen's decompositions, without the false warnings that g++ 12 gives about their vector code.
#pragma once

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <Eigen/Eigenvalues>
#include <Eigen/SVD>
#pragma GCC diagnostic pop
