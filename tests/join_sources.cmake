# Replaces a list of test files by one that includes them, each in a namespace of its own. They share most of their
# headers and templates, so this takes a third of the time to build, sanitize and lint.
#
# Their #include lines have to move to the top, out of those namespaces, and their conditions go with them. That would
# take one past a #define, so a file with an #include after such a directive stays in the list and is compiled alone.
#
# A file that specialises one of canon's templates cannot be in a namespace. One such file comes last, where no other
# sees its names, and any further one is compiled alone.
function(join_sources name list)
  set(headers)
  set(bodies)
  set(last)
  set(alone)
  set(directive "\n[ \t]*#[ \t]*")
  foreach(source IN LISTS ${list})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
    file(READ ${source} text)
    string(REGEX MATCH "\ntemplate <>\n[^\n]* canon::" specialises "${text}")
    if("\n${text}" MATCHES "${directive}(define|undef|pragma).*${directive}include" OR (specialises AND last))
      message(STATUS "${source} is compiled alone")
      list(APPEND alone ${source})
      continue()
    endif()
    file(STRINGS ${source} includes REGEX "^#(include|if|elif|else|endif)")
    get_filename_component(folder ${source} DIRECTORY)
    list(TRANSFORM includes REPLACE "\"([^/]+|[.].+)\"" "\"${folder}/\\1\"")
    list(APPEND headers ${includes})
    string(MAKE_C_IDENTIFIER ${source} scope)
    if(specialises)
      set(last "#include \"${source}\"\n")
    else()
      string(APPEND bodies "namespace ${scope} {\n#include \"${source}\"  \n}\n")
    endif()
  endforeach()
  list(JOIN headers "\n" headers)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "${headers}\n${bodies}${last}")
  set(${list} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp ${alone} PARENT_SCOPE)
endfunction()
